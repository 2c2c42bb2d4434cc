// The HTTP client for the selected camera's runtime.

import { sleep } from "./dom.js";

// A request that hangs is aborted after this long, and retried.
const TIMEOUT_MS = 10000;
const RETRY_MS = 1000;

// The conversation ID. Each tab has its own, so that "it" means what this page was last shown.
export const conversationId = (sessionStorage.conversation ??= `page ${crypto.getRandomValues(new Uint32Array(2)).join("-")}`);

let camera = 0;
// What this page has received so far, so that an update holds only what is new.
let cursor = {};
// The robot's clock minus this browser's.
let clockOffsetMs = 0;

export const secondsSince = (stampNs) => (Date.now() + clockOffsetMs - stampNs / 1e6) / 1e3;

export function selectCamera(index) {
  if (index !== camera) cursor = {};
  camera = index;
}

// Throws the runtime's own error message, if the response has one.
async function request(path, options = {}) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  if (response.ok) return response;
  const type = response.headers.get("content-type") ?? "";
  if (type.includes("json")) throw new Error((await response.json()).text);
  const isFromRuntime = type.startsWith("text/plain") && response.status < 500;
  throw new Error(isFromRuntime ? await response.text() : `HTTP ${response.status}`);
}

export const get = (route, parameters) => request(`page/${camera}/${route}?${new URLSearchParams(parameters)}`);

// A POST has no timeout, because an upload may be slow.
export const post = (route, body) =>
  request(`page/${camera}/${route}`, { method: "POST", body, headers: { "egosense-conversation": conversationId }, signal: null });

// Long-polls for updates, for ever. `on.cameras` gets the cameras' names at the start and after each failure, since a
// restart may have changed them. `on.reset` is called before an update that does not continue from the previous one.
export async function pollUpdates(on) {
  let hasNames = false;
  for (;;) {
    try {
      if (!hasNames) on.cameras(await (await request("cameras")).json());
      hasNames = true;
      const sentCursor = cursor;
      // The robot encodes nothing for a tab that is hidden.
      const update = await (await get("update", { ...sentCursor, video: !document.hidden })).json();
      if (sentCursor !== cursor) continue;
      if (update.process !== sentCursor.process) on.reset({ isRestart: sentCursor.process !== undefined });
      clockOffsetMs = update.now_ms - Date.now();
      const previousFrame = update.process === sentCursor.process ? sentCursor.frame : 0;
      cursor = { process: update.process, revision: update.revision, frame: update.frame?.jpeg ? update.frame.number : previousFrame };
      await on.update(update);
      if (document.hidden) await sleep(RETRY_MS);
    } catch (error) {
      hasNames = false;
      on.failure(error);
      await sleep(RETRY_MS);
    }
  }
}
