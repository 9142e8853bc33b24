// The server renders the page. This script patches it in place, reconnects, and marks stale data.
const STALE_MILLISECONDS = 3500;
const RECONNECT_MILLISECONDS = 1000;
// While it holds selected text, such an element is not patched, so that its keys and counts stay paired.
const ATOMIC_ELEMENTS = "ol, .examples, .tile";

const main = document.querySelector("main");
const staleNotice = document.querySelector("#stale");
let lastUpdateTime = Date.now();
let isDisconnected = false;

function patchNode(current, next, isFinal) {
  if (current.isEqualNode(next)) return;
  if (current.nodeName !== next.nodeName) return current.replaceWith(next);
  if (current.nodeType !== Node.ELEMENT_NODE) return void (current.nodeValue = next.nodeValue);
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(current, true);
  if (isSelected && !isFinal && current.matches(ATOMIC_ELEMENTS)) return;
  for (const name of current.getAttributeNames()) if (!next.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  const currentChildren = [...current.childNodes];
  const nextChildren = [...next.childNodes];
  nextChildren.forEach((child, index) =>
    currentChildren[index] ? patchNode(currentChildren[index], child, isFinal) : current.append(child),
  );
  currentChildren.slice(nextChildren.length).forEach((child) => child.remove());
}

function updateStaleness() {
  const age = Date.now() - lastUpdateTime;
  const isStale = !main.querySelector("#ended") && (isDisconnected || age > STALE_MILLISECONDS);
  document.body.classList.toggle("stale", isStale);
  staleNotice.querySelector("time").textContent = new Date(lastUpdateTime).toLocaleTimeString();
  document.title = isStale ? "no contact · crawler" : main.querySelector("header").dataset.title;
}

function openEventStream() {
  const events = new EventSource("events");
  events.onmessage = (event) => {
    const next = document.createElement("main");
    next.innerHTML = JSON.parse(event.data);
    patchNode(main, next, next.querySelector("#ended") !== null);
    lastUpdateTime = Date.now();
    isDisconnected = false;
    updateStaleness();
  };
  // A browser may give up after a refused connection, and a resumed job serves the same port again.
  events.onerror = () => {
    events.close();
    isDisconnected = true;
    updateStaleness();
    setTimeout(openEventStream, RECONNECT_MILLISECONDS);
  };
}

openEventStream();
updateStaleness();
setInterval(updateStaleness, 500);
