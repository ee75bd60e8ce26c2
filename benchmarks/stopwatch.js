// Times a page from outside: it watches the user's input, the server's messages, and each stroke on a canvas.
(() => {
  const QUIET_MS = 300; // without any of these, after which the page counts as drawn
  let started = 0,
    windowFinished = 0,
    pageFinished = 0,
    isAnswered = false,
    isFramePending = false;
  const painted = new Set();

  // The timer fires once the frame has been laid out and painted.
  function recordFrameEnd() {
    if (isFramePending) return;
    isFramePending = true;
    const isInWindow = ({ top, right, bottom }) => bottom > 0 && right > 0 && top < innerHeight;
    requestAnimationFrame(() =>
      setTimeout(() => {
        pageFinished = performance.now();
        if ([...painted].some((canvas) => isInWindow(canvas.getBoundingClientRect()))) windowFinished = pageFinished;
        painted.clear();
        isFramePending = false;
      }),
    );
  }

  const stroke = CanvasRenderingContext2D.prototype.stroke;
  CanvasRenderingContext2D.prototype.stroke = function (...args) {
    if (this.canvas.isConnected) (painted.add(this.canvas), recordFrameEnd());
    return stroke.apply(this, args);
  };
  window.WebSocket = class extends WebSocket {
    constructor(...args) {
      super(...args);
      this.addEventListener("message", ({ data }) => {
        isAnswered ||= typeof data === "string" && /aria-busy=[^ ]*false/.test(data); // the last card has been sent
        if (typeof data === "string" && data.includes('"events"')) recordFrameEnd();
      });
    }
  };
  for (const type of ["pointerdown", "keydown", "input", "change"]) {
    addEventListener(type, () => (started ||= performance.now()), true);
  }
  // A select's or a field's event does not leave its shadow tree.
  const dispatch = EventTarget.prototype.dispatchEvent;
  EventTarget.prototype.dispatchEvent = function (event) {
    if (event.type === "change") started ||= performance.now();
    return dispatch.call(this, event);
  };

  // The milliseconds until the last plot in the window is painted, and until the whole page is.
  async function waitUntilDrawn() {
    for (let quietMs = 0; quietMs < QUIET_MS; await new Promise((resolve) => setTimeout(resolve, 50))) {
      quietMs = isAnswered && !isFramePending && performance.now() - pageFinished > 50 ? quietMs + 50 : 0;
      if (performance.now() - started > 30000) throw new Error("The page did not answer.");
    }
    return [(windowFinished || pageFinished) - started, pageFinished - started];
  }

  window.stopwatch = {
    reset: () => void ((started = windowFinished = 0), (isAnswered = false)),
    read: waitUntilDrawn,
  };
})();
