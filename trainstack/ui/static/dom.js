// Builds elements, and brings those on the page up to date in place, which keeps focus, selection and scroll.
// A text child is always text, never markup.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.hasAttribute("data-own")) { // whose content some other code draws
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    if (old.type === "checkbox") old.checked = fresh.checked;
    const value = fresh.value;
    show(old, [...fresh.childNodes]);
    if (old.matches("select, input[type=search]") && old !== document.activeElement) old.value = value;
  }
}

// Makes these the parent's children. One that is there already, by its tag and `data-key`, stays and is updated.
export function show(parent, children) {
  const focused = document.activeElement;
  const unused = Map.groupBy(parent.childNodes, keyOf);
  const wanted = children.flat().filter(Boolean).map((fresh) => {
    const old = unused.get(keyOf(fresh))?.shift();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
  if (focused !== document.activeElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}
