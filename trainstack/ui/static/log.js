// A node's log, which follows its end unless the reader has scrolled away from that.
import { h } from "./dom.js";
import { request } from "./server.js";

const MOST_PIECES = 2000; // that are kept, each of what one answer brought
const MOST_TEXT = 2 << 20;
const LONGEST_LINE = 10000;

// Without colours, and a redrawn line as its last state.
function tidy(line) {
  const last = line.replace(/\r+$/, "").split("\r").at(-1).replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");
  return last.length > LONGEST_LINE ? `${last.slice(0, LONGEST_LINE)}… (cut)` : last;
}

export function followLog(name, node) {
  const open = document.createTextNode("Reading the log…");
  const element = h("pre", { "data-own": true, "data-key": `log ${node}`, tabindex: 0, role: "region", "aria-label": "Log" }, open);
  const decoder = new TextDecoder();
  let offset, isWhole;
  let unfinished = "";

  function append(text) {
    const follows = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    const lines = (unfinished + text).split("\n");
    unfinished = lines.pop().slice(-2 * LONGEST_LINE);
    if (lines.length) open.before(`${lines.map(tidy).join("\n")}\n`);
    open.data = offset ? tidy(unfinished) : "There is no output.";
    if (!follows) return;
    while (element.childNodes.length > 2 && (element.childNodes.length > MOST_PIECES || element.textContent.length > MOST_TEXT)) element.firstChild.remove();
    element.scrollTop = element.scrollHeight;
  }

  async function read(isLive) {
    if (isWhole) return;
    const response = await request(`log/${name}`, { node, ...(offset && { offset }) });
    const bytes = await response.arrayBuffer();
    offset = Number(response.headers.get("Next-Offset"));
    isWhole = !isLive && !bytes.byteLength;
    append(decoder.decode(bytes, { stream: true }));
  }

  return { node, read, place: () => (element.isConnected ? element.cloneNode() : element) };
}
