// The watches and the alerts that are set, each with a button that ends it.

import { $, count, element, notify, reconcile, sentence, write } from "./dom.js";
import * as link from "./link.js";

function whereabouts(message) {
  if (!message) return "";
  if (message.box) return ": in view";
  if (message.gone) return ": no longer there";
  if (message.turn) return `: out of view; turn ${message.turn.direction}`;
  return ": out of view";
}

function row({ number }) {
  const cancel = () => link.post("cancel", number).catch((error) => notify(sentence(error.message), true));
  return element("li", {}, element("span"), element("button", { type: "button", onclick: cancel }, "Stop"));
}

// Where each watched object is, is said only while `frame` shows the present.
export function update({ watches, alerts, frame }, isCurrent) {
  const messages = isCurrent && frame ? frame.overlay.watches : [];
  const all = [
    ...watches.map(({ watch, label }) => {
      const message = messages.find((one) => one.watch === watch);
      return { number: watch, text: `Watching ${label ?? "an object"}${whereabouts(message)}` };
    }),
    ...alerts.map(({ alert, query, fired }) => ({ number: alert, text: `Alert “${query}”: fired ${count(fired, "time")}` })),
  ];
  reconcile($("standing"), all, (one) => one.number, row);
  all.forEach(({ text }, index) => write($("standing").children[index].firstChild, text));
  $("no-standing").hidden = all.length > 0;
}

export const clear = () => $("standing").replaceChildren();
