"""`egosense mcp`, through the protocol's official Python client."""

import asyncio
import base64
import io
import os

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from PIL import Image

from support import BINARY, PATIENCE, Running, free_port


async def converse(endpoint, pan):
    server = StdioServerParameters(command=str(BINARY), args=["mcp", "--connect", endpoint], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:

        async def call(tool, **arguments):
            result = await session.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        assert (await session.initialize()).server_info.name == "egosense"
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert tools.keys() == {"ask", "list_seen", "look", "motion", "alerts", "cancel_alert"}
        assert tools["ask"].input_schema["required"] == ["text"]
        assert "no runtime answers" in await call("list_seen")

        with Running(pan, "--loop", endpoint=endpoint) as robot:
            robot.seen()
            answer = await call("ask", text="Wash the cup")
            assert (answer["status"], answer["objects"][0]["label"]) == ("found", "cup") and "plan" not in answer
            assert (await call("ask", text="Where is it?"))["objects"][0]["label"] == "cup"
            assert (await call("ask", text="Bring me the umbrella"))["missing"] == ["umbrella"]
            assert "is empty" in await call("ask", text=" ")
            assert "from 0 to 1" in await call("ask", text="Wash the cup", min_score=7)
            seen = await call("list_seen")
            names = [found["label"].split()[-1] for found in seen["objects"]]
            assert seen["intent"] == "list" and {"cup", "mug"} & set(names), names

            look = await session.call_tool("look", {})
            (picture,) = (block for block in look.content if block.type == "image")
            assert Image.open(io.BytesIO(base64.b64decode(picture.data))).size == (360, 300)
            assert look.structured_content["objects"][0]["best"]["t"] > seen["as_of"]
            motions = [await call("motion") for _ in range(3)]
            assert "right" in [motion["motion"]["camera"]["direction"] for motion in motions]

            number = (await call("ask", text="Tell me when you see a cup"))["alert"]
            alerts = await call("alerts", wait_s=50)
            assert (alerts["alerts"][0]["alert"], alerts["fired"][0]["alert"]) == (number, number)
            assert await call("cancel_alert", alert=number) == {"cancelled": number}
            assert "no alert has" in await call("cancel_alert", alert=number)

        assert "no runtime" in await call("motion")
        with Running(pan, "--loop", "--model", "smolvlm2-256m", endpoint=endpoint) as robot:
            robot.next("motion")
            assert "camera" in (await call("motion"))["motion"]


def test_a_planner_uses_every_tool_on_a_runtime_that_starts_later_and_starts_again(pan):
    asyncio.run(asyncio.wait_for(converse(f"tcp/127.0.0.1:{free_port()}", pan), PATIENCE))
