// Keeps a page fresh: it fetches the page again, and swaps in the parts that have changed.
const POLL_MS = 1000;
const LINES_KEPT = 2000;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const log = document.querySelector("#log");
const follows = log?.hasAttribute("data-follow");
// Each part's markup as the host last sent it, before its times were rewritten.
const sent = new Map([...document.querySelectorAll("[data-live]")].map((p) => [p.id, p.innerHTML]));

function wording(moment, style) {
  if (style === "clock") return clock.format(moment);
  if (style === "date") return date.format(moment);
  const seconds = (moment - Date.now()) / 1000;
  if (style === "due" && seconds < 1) return "now";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  return unit ? relative.format(Math.round(seconds / size), unit) : "just now";
}

function showTimes() {
  for (const time of document.querySelectorAll("time:not([title][data-style=clock])")) {
    const moment = new Date(time.dateTime);
    time.textContent = wording(moment, time.dataset.style);
    time.title = moment.toLocaleString();
  }
}

function swap(part, fresh) {
  const markup = fresh.innerHTML;
  if (markup === sent.get(part.id)) return;
  sent.set(part.id, markup);
  const scrolled = part.querySelector(".scrolls")?.scrollTop;
  part.replaceChildren(...fresh.childNodes);
  part.querySelector(".scrolls")?.scrollTo(0, scrolled);
  // What was under the pointer may now be another payment, so a click just then must not count.
  if (part.id === "approvals") {
    const buttons = part.querySelectorAll("button");
    for (const button of buttons) button.disabled = true;
    setTimeout(() => buttons.forEach((button) => (button.disabled = false)), POLL_MS);
  }
}

function extendLog(lines) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  log.append(...lines);
  while (log.children.length > LINES_KEPT) log.firstElementChild.remove();
  showTimes();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

async function refresh() {
  const url = new URL(location);
  if (follows) url.searchParams.set("after", log.lastElementChild?.dataset.id ?? 0);
  const reply = await fetch(url, { signal: AbortSignal.timeout(10000) });
  if (reply.status === 401) return location.assign("/login");
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const id of sent.keys()) swap(document.getElementById(id), page.getElementById(id));
  if (follows) extendLog([...page.querySelector("#log").children]);
}

async function poll() {
  if (!document.hidden) {
    const offline = document.querySelector("#offline");
    offline.hidden = await refresh().then(() => true, () => false);
    showTimes();
  }
  setTimeout(poll, POLL_MS);
}

showTimes();
log?.scrollTo(0, log.scrollHeight);
if (sent.size) setTimeout(poll, POLL_MS);
