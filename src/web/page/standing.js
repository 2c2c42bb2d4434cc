// The standing queries: the active watches and alerts, each with a button that ends it.

import * as api from "./api.js";
import { $, element, notify, plural, reconcile, sentence, setText } from "./dom.js";

function describeLocation(message) {
  if (!message) return "";
  if (message.box) return ": in view";
  if (message.gone) return ": no longer there";
  if (message.turn) return `: out of view; turn ${message.turn.direction}`;
  return ": out of view";
}

function row({ number }) {
  const cancel = () => api.post("cancel", number).catch((error) => notify(sentence(error.message), true));
  return element("li", {}, element("span"), element("button", { type: "button", onclick: cancel }, "Stop"));
}

// A watched object's location is shown only while `frame` is current.
export function update({ watches, alerts, frame }, isCurrent) {
  const messages = isCurrent && frame ? frame.overlay.watches : [];
  const all = [
    ...watches.map(({ watch, label }) => {
      const message = messages.find((candidate) => candidate.watch === watch);
      return { number: watch, text: `Watching ${label ?? "an object"}${describeLocation(message)}` };
    }),
    ...alerts.map(({ alert, query, fired }) => ({ number: alert, text: `Alert “${query}”: fired ${plural(fired, "time")}` })),
  ];
  reconcile($("standing"), all, (item) => item.number, row);
  all.forEach(({ text }, index) => setText($("standing").children[index].firstChild, text));
  $("no-standing").hidden = all.length > 0;
}

export const clear = () => $("standing").replaceChildren();
