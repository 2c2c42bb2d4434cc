// The objects in memory. Typing filters the list, and Enter asks the runtime to search for any name.

import * as api from "./api.js";
import { emptyCard, fillCard } from "./cards.js";
import { $, plural, reconcile, sentence, setText } from "./dom.js";

// The polling interval while the list is not ready, and once it is.
const WAITING_MS = 300;
const REFRESH_MS = 2000;

// The name that the runtime searches for, or "" for everything; and its objects, which are null until they come.
let searched = "";
let objects = null;
let failure = null;
// Goes up at each restart, so that a reply to an earlier request is dropped.
let generation = 0;
let timer;

const filterText = () => $("name").value.trim().toLowerCase();
const keyOf = ({ label, track_id: id }) => `${id} ${label}`;

function summary(shown) {
  if (failure) return `The objects cannot be listed. ${sentence(failure)}`;
  if (!objects) return searched ? `Searching for “${searched}”…` : "Looking through memory…";
  if (searched) return `${shown.length ? plural(shown.length, "object") : "Nothing"} found for “${searched}”.`;
  if (filterText()) return `${shown.length} of those listed. Press Enter to search all of memory for “${filterText()}”.`;
  return shown.length ? "Click one to watch it. A search finds what is not listed." : "Nothing has been plainly seen. Try a search.";
}

function show() {
  const shown = (objects ?? []).filter((object) => searched || object.label.includes(filterText()));
  reconcile($("objects"), shown, keyOf, emptyCard);
  const byKey = new Map(shown.map((object) => [keyOf(object), object]));
  for (const card of $("objects").children) fillCard(card, byKey.get(card.dataset.key), { isListed: true });
  setText($("listed"), summary(shown), Boolean(failure));
}

// A list costs the robot some work, so it is not requested while it is off the screen.
function isInView() {
  const { top, bottom } = $("memory").getBoundingClientRect();
  return !document.hidden && top < innerHeight && bottom > 0;
}

async function poll() {
  const requestGeneration = generation;
  if (isInView()) {
    const reply = await api
      .get("objects", searched ? { name: searched } : {})
      .then(async (response) => ({ objects: await response.json(), failure: null }))
      .catch((error) => ({ objects: null, failure: error.message }));
    if (requestGeneration !== generation) return;
    ({ objects, failure } = reply);
    show();
  }
  timer = setTimeout(poll, objects || failure ? REFRESH_MS : WAITING_MS);
}

// Clears the list, and requests it again.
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
  search(filterText());
};
