// Keeps a page current without moving its reader, and says so when it cannot. Pages work without it.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);

// A display on a wall gets its theme from its URL, and a person from their last choice.
const chosen = new URLSearchParams(location.search).get("theme") ?? remembered();
if (chosen) remembered((root.dataset.theme = chosen));

function remembered(theme) {
  try {
    return theme ? localStorage.setItem("theme", theme) : localStorage.getItem("theme");
  } catch {
    return null;
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  remembered(root.dataset.theme);
}

function show(page) {
  const [old, fresh] = [byId("live"), page.getElementById("live")];
  if (!byId("filters") !== !page.getElementById("filters")) return location.reload();
  if (!old.isEqualNode(fresh)) {
    for (const open of old.querySelectorAll("details[open]")) {
      page.getElementById(open.id)?.setAttribute("open", "");
    }
    const key = (stop) => stop.getAttribute("href") ?? stop.parentElement.id;
    const focused = document.activeElement;
    const alike = (main) => [...main.querySelectorAll("a, summary")].filter((stop) => key(stop) === key(focused));
    const place = old.contains(focused) ? alike(old).indexOf(focused) : -1;
    const scrolled = [...old.querySelectorAll(".scroll")].map((part) => part.scrollLeft);
    old.replaceWith(fresh);
    fresh.querySelectorAll(".scroll").forEach((part, index) => scrolled[index] && (part.scrollLeft = scrolled[index]));
    if (place >= 0) alike(fresh)[place]?.focus({ preventScroll: true });
  }
  byId("clock").replaceWith(page.getElementById("clock"));
  document.title = page.title;
}

async function refresh() {
  const isHeld = byId("pause").ariaPressed === "true" || !getSelection().isCollapsed;
  if (!isHeld && !document.hidden) {
    let trouble = "";
    try {
      const url = location.origin + location.pathname + location.search;
      const answer = await fetch(url, { signal: AbortSignal.timeout(30_000) });
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (answer.ok) show(page);
      else trouble = page.querySelector("h1")?.textContent ?? `The coordinator answers ${answer.status}`;
    } catch {
      trouble = "The coordinator does not answer";
    }
    byId("stale").textContent = `${trouble}. This page is as of ${byId("clock").dateTime}.`;
    byId("stale").hidden = !trouble;
  }
  setTimeout(refresh, byId("live").dataset.refresh * 1000);
}

addEventListener("DOMContentLoaded", () => {
  const [pause, theme] = [byId("pause"), byId("theme")];
  pause.hidden = theme.hidden = false;
  pause.onclick = () => (pause.ariaPressed = pause.ariaPressed !== "true");
  theme.onclick = switchTheme;
  setTimeout(refresh, byId("live").dataset.refresh * 1000);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && byId("search") && !event.target.matches("input, select")) {
    event.preventDefault();
    byId("search").focus();
  }
});
