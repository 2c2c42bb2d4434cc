// Shows the queries, answers and alerts. The runtime stores them, so they are the same in every browser and after a reload.

import * as api from "./api.js";
import { CONFIDENT_SCORE, age, keyframeCard, objectCard, percent } from "./cards.js";
import { $, element, reconcile, sentence } from "./dom.js";

// The conversation auto-scrolls while it is within this many pixels of its end.
const AUTO_SCROLL_MARGIN = 40;

const turns = new Map();
// Where auto-scrolling last left the conversation. It goes on for as long as the user has not scrolled away.
let autoScrollTop = 0;

export const latencies = () => [...turns.values()].flatMap(({ answer }) => (answer?.latency_ms ? [answer.latency_ms] : []));

function bar(className, left, width = 0) {
  const node = element("div", { className });
  Object.assign(node.style, { left: `${99 * left}%`, width: `${99 * width}%` });
  return node;
}

function timeline(answer) {
  const allSeries = answer.objects.map((object) => ({ title: object.label, spans: [object, ...object.other_appearances], best: object.best.t }));
  if (answer.segment) allSeries.push({ title: "Looked at", spans: [{ start: answer.segment[0], end: answer.segment[1] }] });
  if (answer.events.length) allSeries.push({ title: "Movements", spans: answer.events });
  const spans = allSeries.flatMap((series) => series.spans);
  if (!spans.length) return null;
  const end = Math.max(answer.as_of ?? 0, ...spans.map((span) => span.end));
  const first = Math.min(...spans.map((span) => span.start));
  const start = Math.max(0, first - 0.1 * (end - first));
  const share = (seconds) => seconds / Math.max(end - start, 1e-3);
  const rows = allSeries.flatMap(({ title, spans, best }) => {
    const bars = spans.map((span) => bar("", share(span.start - start), share(span.end - span.start)));
    return [element("p", {}, title), element("div", { className: "lane" }, ...bars, best !== undefined && bar("best", share(best - start)))];
  });
  const scale = element("div", { className: "scale" }, ...[start, end].map((t) => element("span", {}, `${t.toFixed(1)} s`)));
  return element("div", { className: "timeline" }, ...rows, scale);
}

function details(answer) {
  const steps = (answer.plan.steps ?? []).map(({ module, text, result, depth }) => {
    const step = element("li", {}, `${module}${text ? ` “${text}”` : ""}: ${result}`);
    step.style.marginLeft = `${depth}em`;
    return step;
  });
  const summary = element("summary", {}, `Timeline and plan · ${answer.latency_ms.toFixed(0)} ms`);
  return steps.length ? element("details", {}, summary, timeline(answer), element("ol", { className: "plan" }, ...steps)) : null;
}

// An answer that found nothing, or is about motion, has no picture.
function cards(answer) {
  const objects = answer.objects.map((object) => objectCard(object, { showsRole: answer.intent === "find" }));
  const lookedAt = objects.length || answer.missing.length ? [] : (answer.plan.keyframes ?? []);
  return element("div", { className: "cards" }, ...objects, ...lookedAt.map(keyframeCard));
}

function renderAnswer(answer, hasFailed) {
  const isUnsure = !hasFailed && answer.confidence !== null && answer.confidence < CONFIDENT_SCORE;
  return [
    element("p", { className: "reply" }, hasFailed ? `Error: ${sentence(answer.text)}` : answer.text),
    isUnsure && element("p", { className: "faint doubt" }, `Confidence in this answer: ${percent(answer.confidence)}`),
    element("ul", { className: "warnings doubt" }, ...answer.warnings.map((warning) => element("li", {}, warning))),
    cards(answer),
    details(answer),
  ];
}

const isOwn = (turn) => turn.page === api.conversationId;
const heading = (text) => element("h3", { className: "query" }, text);
const remark = (...parts) => element("p", { className: "faint" }, ...parts);

function render(turn) {
  const { answer, alert } = turn;
  if ("erased" in turn) {
    return element("article", { className: "turn" }, remark("Memory was erased, and the conversation with it."));
  }
  if (alert) {
    const objects = element("div", { className: "cards" }, ...alert.objects.map((object) => objectCard(object)));
    const reply = element("p", { className: "reply" }, alert.text);
    return element("article", { className: "turn alert" }, remark("Alert, ", age(alert.stamp_ns)), heading(alert.query), reply, objects);
  }
  const hasFailed = ["error", "busy"].includes(answer?.status);
  const article = element(
    "article",
    { className: "turn" },
    !isOwn(turn) && remark(turn.page ? "From another page" : "From another client"),
    heading((answer ? answer.query : turn.waiting) || "A spoken query"),
    ...(answer ? renderAnswer(answer, hasFailed) : [remark("Thinking…")]),
  );
  article.classList.toggle("others", !isOwn(turn));
  article.classList.toggle("failed", hasFailed);
  return article;
}

// Shows as much of a turn as fits, from its start.
function scrollTo(number) {
  const article = $("conversation").children[[...turns.keys()].indexOf(number)];
  if (!article) return;
  $("scroller").scrollTop = article.offsetTop;
  autoScrollTop = $("scroller").scrollTop;
}

function isAutoScrolling() {
  const { scrollTop, scrollHeight, clientHeight } = $("scroller");
  return Math.abs(scrollTop - autoScrollTop) < 1 || scrollHeight - scrollTop - clientHeight < AUTO_SCROLL_MARGIN;
}

export function clear() {
  turns.clear();
  $("conversation").replaceChildren();
  autoScrollTop = 0;
}

export function update({ numbers, turns: changed }) {
  if (!changed.length) return;
  const isFirst = turns.size === 0;
  const wasAutoScrolling = isAutoScrolling();
  for (const turn of changed) turns.set(turn.number, turn);
  for (const number of turns.keys()) {
    if (!numbers.includes(number)) turns.delete(number);
  }
  reconcile($("conversation"), [...turns.values()], (turn) => `${turn.number} ${"waiting" in turn}`, render);
  // Another client's turn does not scroll away what the user has gone back to read.
  const own = isFirst ? null : changed.findLast(isOwn);
  if (own || wasAutoScrolling) scrollTo((own ?? changed.at(-1)).number);
}
