// The objects in memory. Typing narrows the list, and Enter has the runtime search for any name.

import { emptyCard, fill } from "./cards.js";
import { $, count, reconcile, sentence, write } from "./dom.js";
import * as link from "./link.js";

// How soon to ask again: for a list that is not made yet, and for one that is.
const WAITING_MS = 300;
const REFRESH_MS = 2000;

// The name that the runtime searches for, or "" for everything; and its objects, which are null until they come.
let searched = "";
let objects = null;
let failure = null;
// Counts the fresh starts, so that a reply from before one is dropped.
let generation = 0;
let timer;

const typed = () => $("name").value.trim().toLowerCase();
const keyOf = ({ label, track_id: id }) => `${id} ${label}`;

function summary(shown) {
  if (failure) return `The objects cannot be listed. ${sentence(failure)}`;
  if (!objects) return searched ? `Searching for “${searched}”…` : "Looking through memory…";
  if (searched) return `${shown.length ? count(shown.length, "object") : "Nothing"} found for “${searched}”.`;
  if (typed()) return `${shown.length} of those listed. Press Enter to search all of memory for “${typed()}”.`;
  return shown.length ? "Click one to watch it. A search finds what is not listed." : "Nothing has been plainly seen. Try a search.";
}

function show() {
  const shown = (objects ?? []).filter((object) => searched || object.label.includes(typed()));
  reconcile($("objects"), shown, keyOf, emptyCard);
  const byKey = new Map(shown.map((object) => [keyOf(object), object]));
  for (const card of $("objects").children) fill(card, byKey.get(card.dataset.key), { isListed: true });
  write($("listed"), summary(shown), Boolean(failure));
}

// A list costs the robot some work, so none is asked for while no one can see it.
function isInView() {
  const { top, bottom } = $("memory").getBoundingClientRect();
  return !document.hidden && top < innerHeight && bottom > 0;
}

async function poll() {
  const own = generation;
  if (isInView()) {
    const reply = await link
      .get("objects", searched ? { name: searched } : {})
      .then(async (response) => ({ objects: await response.json(), failure: null }))
      .catch((error) => ({ objects: null, failure: error.message }));
    if (own !== generation) return;
    ({ objects, failure } = reply);
    show();
  }
  timer = setTimeout(poll, objects || failure ? REFRESH_MS : WAITING_MS);
}

// Drops what is shown, and asks again.
export function restart() {
  generation += 1;
  objects = failure = null;
  clearTimeout(timer);
  show();
  poll();
}

function search(name) {
  searched = name;
  restart();
}

$("name").oninput = () => (searched ? search("") : show());
$("search").onsubmit = (event) => {
  event.preventDefault();
  search(typed());
};
