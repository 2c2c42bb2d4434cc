// DOM and text helpers. To prevent XSS, text from a query or an answer only ever goes into text nodes or onto a canvas.

export const $ = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Unchanged text is left alone. Setting it again would make a screen reader repeat it, and would clear its selection.
export function setText(target, text, isError = false) {
  if (target.textContent !== text) target.textContent = text;
  target.classList.toggle("error", isError);
}

export const notify = (text, isError = false) => setText($("notice"), text, isError);

// Gives `parent` one child for each item, in their order. A child that stays is not moved, and so keeps the focus.
export function reconcile(parent, items, keyOf, make) {
  const wanted = new Map(items.map((item) => [String(keyOf(item)), item]));
  for (const child of [...parent.children]) {
    if (!wanted.has(child.dataset.key)) child.remove();
  }
  const kept = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  let previous = null;
  for (const [key, item] of wanted) {
    const child = kept.get(key) ?? make(item);
    child.dataset.key = key;
    if (!child.parentNode) parent.insertBefore(child, previous ? previous.nextSibling : parent.firstChild);
    previous = child;
  }
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?…]$/.test(text) ? "" : ".");
export const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  const units = [["days", 86400], ["h", 3600], ["min", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(0, Math.round(seconds / size))} ${unit}`;
}
