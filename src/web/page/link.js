// The way to one camera's runtime.

import { pause } from "./dom.js";

// A request that hangs is given up after this long, and made again.
const PATIENCE_MS = 10000;
const RETRY_MS = 1000;

// One for each tab, so that "it" means what this page was last shown.
export const conversation = (sessionStorage.conversation ??= `page ${crypto.getRandomValues(new Uint32Array(2)).join("-")}`);

let camera = 0;
// What has come from it so far.
let cursor = {};
// The robot's clock, less this browser's.
let offset = 0;

export const secondsSince = (stampNs) => (Date.now() + offset - stampNs / 1e6) / 1e3;

export function choose(index) {
  if (index !== camera) cursor = {};
  camera = index;
}

// It fails with the runtime's own words, if it has any.
async function request(path, options = {}) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  if (response.ok) return response;
  const type = response.headers.get("content-type") ?? "";
  if (type.includes("json")) throw new Error((await response.json()).text);
  const isOurs = type.startsWith("text/plain") && response.status < 500;
  throw new Error(isOurs ? await response.text() : `HTTP ${response.status}`);
}

export const get = (route, parameters) => request(`page/${camera}/${route}?${new URLSearchParams(parameters)}`);

// An upload takes as long as it takes.
export const post = (route, body) =>
  request(`page/${camera}/${route}`, { method: "POST", body, headers: { "egosense-conversation": conversation }, signal: null });

// Never ends. `on.cameras` gets the names after each failure too, since a restart may have changed them.
// `on.reset` is called before an update that does not follow from the last.
export async function follow(on) {
  let hasNames = false;
  for (;;) {
    try {
      if (!hasNames) on.cameras(await (await request("cameras")).json());
      hasNames = true;
      const known = cursor;
      // The robot encodes nothing for a tab that is hidden.
      const update = await (await get("update", { ...known, video: !document.hidden })).json();
      if (known !== cursor) continue;
      if (update.process !== known.process) on.reset({ isRestart: known.process !== undefined });
      offset = update.now_ms - Date.now();
      const sent = update.process === known.process ? known.frame : 0;
      cursor = { process: update.process, revision: update.revision, frame: update.frame?.jpeg ? update.frame.number : sent };
      await on.update(update);
      if (document.hidden) await pause(RETRY_MS);
    } catch (error) {
      hasNames = false;
      on.failure(error);
      await pause(RETRY_MS);
    }
  }
}
