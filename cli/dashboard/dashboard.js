// Draws /status.json once a second. Everything from the site goes into the page as text, never as markup.
"use strict";

const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"];
const SHOWN_ROWS = 200;
const colours = new Map();
let earlier = {};

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const card = (title, ...children) => element("section", "card", element("h3", "", title), ...children);
const count = (number) => Math.round(number).toLocaleString("en");

function table(header, rows, whenEmpty) {
  if (!rows.length) return element("small", "", whenEmpty);
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", row("th", header), ...rows.slice(0, SHOWN_ROWS).map((cells) => row("td", cells)));
}

function painted(className, server) {
  if (!colours.has(server)) colours.set(server, COLOURS[colours.size] ?? `hsl(${colours.size * 137}, 55%, 50%)`);
  const made = element("span", className);
  made.style.background = colours.get(server);
  made.title = server;
  return made;
}

function tiles(title, counter, market, before) {
  if (!market) return [card(`${title} rounds`, element("strong", "", "down"))];
  const total = market.counters[counter] ?? 0;
  const seconds = before ? market.time - before.time : 0;
  const rate = seconds > 0 ? `${count(Math.max(0, total - (before.counters[counter] ?? 0)) / seconds)} a second` : "";
  const { median, worst } = market.latency_ms;
  const latency = median === null ? "no round yet" : `latency ${median.toFixed(1)} ms, at worst ${count(worst)}`;
  return [
    card(`${title} rounds`, element("strong", "", count(market.round)), element("small", "", latency)),
    card(counter, element("strong", "", count(total)), element("small", "", rate)),
  ];
}

// The first feature runs left to right and the second bottom to top. Any others are held at their middle.
function map(manager, kind, learned) {
  const [columns, rows = 1, ...others] = manager.shape;
  const depth = others.reduce((cells, side) => cells * side, 1);
  const middle = others.reduce((cell, side) => cell * side + Math.floor(side / 2), 0);
  const grid = element("div", "map");
  grid.style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
  for (let row = rows - 1; row >= 0; row--) {
    for (let column = 0; column < columns; column++) {
      grid.append(painted("cell", learned.servers[learned.best[(column * rows + row) * depth + middle]]));
    }
  }
  const [across, up] = manager.features;
  const caption = `${kind}: ${across} →${up ? `, ${up} ↑` : ""}, after ${count(learned.requests)} requests`;
  const legend = learned.servers.map((server) => element("div", "", painted("swatch", server), server));
  return element("figure", "", grid, element("figcaption", "", caption), ...legend);
}

function agents(zone) {
  const rows = [...new Set(zone.agents.map((agent) => agent.role))].map((role) => {
    const chips = zone.agents.filter((agent) => agent.role === role).slice(0, SHOWN_ROWS).map((agent) => {
      const state = agent.barred_s ? "barred" : agent.up === null ? "unwatched" : agent.up ? "up" : "down";
      const title = { barred: "backed off", unwatched: "not watched" }[state] ?? state;
      return Object.assign(element("span", `chip ${state}`, agent.name), { title });
    });
    return element("tr", "", element("th", "", role), element("td", "", ...chips));
  });
  return element("table", "", ...rows);
}

function drawZone(name, zone) {
  const { manager, platform } = zone;
  const maps = Object.entries(manager?.kinds ?? {}).filter(([, learned]) => learned.best.length);
  const matching = (platform?.matching ?? []).map((m) => [m.buyer, m.task, m.params, m.sellers.join(", ") || "none"]);
  const dropouts = [manager, platform].flatMap((market) => market?.dropouts ?? []).reverse();
  return element("div", "",
    element("h2", "", `Zone ${name}`),
    element("div", "row tiles",
      card("Agents up", element("strong", "", `${count(zone.up)} of ${count(zone.enrolled)}`)),
      ...tiles("Offloading", "requests", manager, earlier[name]?.manager),
      ...tiles("Trading", "matches", platform, earlier[name]?.platform)),
    element("div", "row",
      card("Which server suits which context", maps.length
        ? element("div", "maps", ...maps.map(([kind, learned]) => map(manager, kind, learned)))
        : element("small", "", "Nothing has been learned yet.")),
      card("Agents", agents(zone))),
    element("div", "row",
      card("Current matching", table(["buyer", "task", "params", "sellers"], matching, "Nothing has been traded yet.")),
      card("Dropouts", table(["agent", "round", "why", "backed off"],
        dropouts.map((d) => [d.name, count(d.round), d.reason, `${d.bar_s.toFixed(1)} s`]), "Nobody has held up a round."))));
}

function warn(warnings) {
  document.getElementById("warnings").replaceChildren(...warnings.map((text) => element("p", "warning", text)));
}

async function refresh() {
  try {
    const seen = await (await fetch("status.json")).json();
    const zones = Object.entries(seen.zones);
    document.getElementById("site").textContent = seen.site;
    document.getElementById("invitation").hidden = !seen.seller_link;
    document.querySelector("#invitation a").href = seen.seller_link;
    document.getElementById("zones").replaceChildren(...zones.map(([name, zone]) => drawZone(name, zone)));
    warn([...seen.warnings, ...zones.flatMap(([, zone]) => zone.problem ?? [])]);
    earlier = seen.zones;
  } catch {
    warn(["The dashboard's server does not answer. What follows is out of date."]);
  }
  setTimeout(refresh, 1000);
}

refresh();
