const slides = [...document.querySelectorAll("section")];
const SIZE_PROPERTY = /(width|height|size|^min_border.*)$/;
const drawings = new Map();
let current = 0;

const isPresenting = () => document.body.classList.contains("presenting");

// A canvas blurs under a CSS zoom, so the sizes in the figure's description are scaled instead.
function draw(holder) {
  const scale = isPresenting() ? holder.dataset.zoom * Math.min(innerWidth / 1280, innerHeight / 720) : 1;
  const previous = drawings.get(holder);
  if (previous?.scale === scale) return;
  const resize = (size) => {
    if (size?.type === "value") return { ...size, value: resize(size.value) };
    return /^\d.*px$/.test(size) ? `${parseFloat(size) * scale}px` : typeof size === "number" ? size * scale : size;
  };
  const item = JSON.parse(holder.nextElementSibling.textContent, (key, v) => (SIZE_PROPERTY.test(key) ? resize(v) : v));
  holder.style.setProperty("--scale", scale);
  const views = Promise.resolve(previous?.views).then((old) => (old?.clear(), Bokeh.embed.embed_item(item, holder)));
  drawings.set(holder, { scale, views });
}

// A figure is drawn when it comes near the window, so a long report opens at once.
const observer = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
  { rootMargin: "400px" },
);
document.querySelectorAll(".drawing").forEach((holder) => observer.observe(holder));

// A slide without a figure takes the largest of these text sizes at which it fits.
function enlargeText(slide) {
  const boxes = [slide, ...slide.querySelectorAll(".table")];
  for (const scale of slide.querySelector(".drawing") ? [1] : [1.45, 1.3, 1.15, 1]) {
    slide.style.setProperty("--text-scale", scale);
    if (boxes.every((box) => box.scrollHeight <= box.clientHeight && box.scrollWidth <= box.clientWidth)) return;
  }
}

function showSlide(index) {
  slides[current].classList.remove("current");
  current = Math.max(0, Math.min(index, slides.length - 1));
  slides[current].classList.add("current");
  slides[current].querySelectorAll(".drawing").forEach(draw);
  if (isPresenting()) enlargeText(slides[current]);
}

function startPresenting() {
  const firstVisible = slides.findIndex((slide) => slide.getBoundingClientRect().bottom > 120);
  document.body.classList.add("presenting");
  document.documentElement.requestFullscreen?.().catch(() => {}); // without permission it fills the window
  showSlide(firstVisible);
}

function stopPresenting() {
  if (!isPresenting()) return;
  document.body.classList.remove("presenting");
  if (document.fullscreenElement) document.exitFullscreen();
  drawings.forEach((_, holder) => holder.style.removeProperty("--scale"));
  showSlide(current);
  slides[current].scrollIntoView();
}

const STEPS = { ArrowRight: 1, ArrowDown: 1, PageDown: 1, " ": 1, ArrowLeft: -1, ArrowUp: -1, PageUp: -1 };
Object.assign(STEPS, { End: Infinity, Home: -Infinity });
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.toLowerCase() === "p") isPresenting() ? stopPresenting() : startPresenting();
  else if (event.key === "Escape") stopPresenting();
  else if (isPresenting() && event.key in STEPS) {
    event.preventDefault();
    showSlide(current + STEPS[event.key]);
  }
});
addEventListener("resize", () => isPresenting() && showSlide(current));
document.addEventListener("fullscreenchange", () => document.fullscreenElement || stopPresenting());
document.getElementById("present").addEventListener("click", startPresenting);
