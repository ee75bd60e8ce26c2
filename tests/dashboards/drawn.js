// What a page shows: its controls, its cards' texts, and what Bokeh has drawn. Null while it is still drawing.
(() => {
  const findAll = (root, selector) =>
    [...root.querySelectorAll("*")].flatMap((element) => [
      ...(element.matches(selector) ? [element] : []),
      ...(element.shadowRoot ? findAll(element.shadowRoot, selector) : []),
    ]);
  const getCard = (node) => (!node || node.classList?.contains("card") ? node : getCard(node.parentNode ?? node.host));
  const getKey = (card) => [...card.classList].filter((name) => !/^(bk-|card$|whole$|wide$|half$|narrow$)/.test(name))[0];
  const toPlain = (value) =>
    typeof value === "object" && value !== null ? Array.from(value, toPlain) : Number.isNaN(value) ? null : value;
  const describeMapper = (mapper) =>
    mapper && { type: mapper.type, low: mapper.low, high: mapper.high, palette: mapper.palette, factors: mapper.factors };

  function describeLayer({ glyph, data_source }) {
    const style = {};
    for (const name of ["line_color", "fill_color", "line_dash", "line_width", "fill_alpha", "text_color"]) {
      const spec = glyph[name];
      if (spec) style[name] = { value: spec.value, field: spec.field, mapper: describeMapper(spec.transform) };
    }
    const used = Object.values(glyph.properties).map((property) => property.get_value?.()?.field);
    const columns = Object.entries(data_source.data).filter(([name]) => used.includes(name));
    const data = Object.fromEntries(columns.map(([name, column]) => [name, toPlain(column)]));
    return { glyph: glyph.type, style, mapper: describeMapper(glyph.color_mapper), data };
  }

  function hashPixels({ canvas, ctx }) {
    const pixels = new Uint32Array(ctx.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    return pixels.reduce((hash, pixel) => (Math.imul(hash, 31) + pixel) | 0, 0);
  }

  function describePlot({ model, frame, axis_views, canvas_view, el }) {
    const getTicks = (axis) => axis.compute_labels(axis.tick_coords.major[axis.dimension]).items.map((box) => box.text);
    const layers = model.renderers.filter((renderer) => renderer.visible && renderer.glyph).map(describeLayer);
    return {
      title: model.title?.text ?? "",
      x: model.below[0]?.axis_label,
      y: model.left[0]?.axis_label,
      xlim: [model.x_range.start, model.x_range.end],
      ylim: [model.y_range.start, model.y_range.end],
      ticks: axis_views.map(getTicks),
      height: el.offsetHeight,
      borders: [model.min_border_left, model.min_border_top],
      log: frame.y_scale.type === "LogScale",
      legend: findAll(el.shadowRoot, ".bk-label").map((label) => label.textContent.replaceAll("\u200b", "")),
      colour_bar: describeMapper(model.right.find((item) => item.type === "ColorBar")?.color_mapper),
      layers,
      pixels: layers.some((layer) => layer.glyph === "Image") ? hashPixels(canvas_view.primary) : null,
    };
  }

  const describeControl = (widget) => [
    widget.classList[1],
    getComputedStyle(widget).getPropertyValue("--title"),
    ...findAll(widget.shadowRoot, "select, input, button, .noUi-handle").map((item) => {
      if (item.matches("select")) return [item.selectedOptions[0]?.text, item.options.length];
      if (item.matches("[type=checkbox]")) return [item.parentNode.textContent, item.checked];
      return item.matches("button") ? item.matches(".bk-active") : (item.value ?? item.ariaValueNow);
    }),
  ];

  const getOrder = (view) => Number(view.model.styles?.order ?? getOrder(view.parent)); // of the plot's cell
  const getAllPlotViews = () => [...Bokeh.index.query((view) => view.model.type === "Figure" && view.el.isConnected)];
  const getPlotViews = (key) =>
    getAllPlotViews().filter(
      (view) => view.el.checkVisibility() && (!key || getKey(getCard(view.el)) === key),
    ).sort((first, second) => getOrder(first) - getOrder(second));

  window.isPageDrawn = () => {
    // This is polled, so it searches only the roots outside the sidebar and the cards.
    const status = [...document.querySelectorAll("body > div")].flatMap((root) => findAll(root, ".status[aria-busy=false]"))[0];
    if (!status || `${new URLSearchParams(status.dataset.search)}` !== `${new URLSearchParams(location.search)}`) return false;
    const views = getPlotViews();
    const models = Bokeh.documents[0].roots().flatMap((root) => [...root.references()]);
    const modelCount = models.filter((model) => model.type === "Figure").length;
    return getAllPlotViews().length === modelCount && views.every((view) => view.has_finished() && view.frame.bbox.width > 20);
  };

  window.describePage = async () => {
    for (let frames = 0; frames < 2; frames++) await new Promise(requestAnimationFrame);
    if (!isPageDrawn()) return null;
    const page = { controls: [], texts: {}, plots: {} };
    for (const controls of findAll(document, ".controls")) {
      page.controls = [...controls.shadowRoot.children].filter((child) => child.shadowRoot).map(describeControl);
    }
    for (const card of findAll(document, ".card:not(.list)").filter((card) => card.checkVisibility())) {
      page.texts[getKey(card)] = findAll(card.shadowRoot, "h2, p, td").map((element) => element.textContent);
    }
    for (const view of getPlotViews()) (page.plots[getKey(getCard(view.el))] ??= []).push(describePlot(view));
    return JSON.stringify(page);
  };

  window.getScreenPoint = ([key, index, x, y]) => {
    const view = getPlotViews(key)[index];
    view.el.scrollIntoView({ block: "center" });
    const box = view.el.getBoundingClientRect();
    return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)];
  };
})();
