// This script draws each <figure data-chart> with uPlot, and keeps a live page up to date.
// The attribute holds a `LineChart`, an `ErrorBarChart` or a `CurveChart` of blocks.py as JSON.
(() => {
  const SERIES_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7"];
  const CHART_HEIGHT = 200;
  const ERROR_BAR_CHART_HEIGHT = 280;
  const HISTOGRAM_HEIGHT = 0.25; // This is the share of a chart's height that the fullest bin takes.
  const BAND_OPACITY = 0.2;
  const REFRESH_MILLISECONDS = 1000;
  const REQUEST_TIMEOUT_MILLISECONDS = 10000;
  const FAILURES_BEFORE_WARNING = 2;
  const WHOLE_TICK_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8].flatMap((n) => [n, 2 * n, 5 * n]);
  // These are uPlot's codes for the distribution of a scale.
  const LINEAR_SCALE = 1;
  const LOG_SCALE = 3;

  const plotsByFigure = new Map();
  // This has the range of x of each chart that the reader has zoomed into, by the chart's name.
  const zoomsByName = new Map();

  function formatNumber(value) {
    if (value === null) return "";
    const size = Math.abs(value);
    if (size && (size < 1e-6 || size >= 1e15)) return Number(value.toPrecision(2)).toExponential();
    // Adding zero turns −0 into 0.
    return (value + 0).toLocaleString("en", Number.isInteger(value) ? {} : { maximumSignificantDigits: 4 });
  }

  // A column may vary only in its later digits, as a latitude or a year does.
  function formatColumnValue(value) {
    const size = Math.abs(value);
    if (size && (size < 1e-6 || size >= 1e15)) return Number(value.toPrecision(6)).toExponential();
    return value.toLocaleString("en", { maximumSignificantDigits: 6, useGrouping: size >= 1e4 });
  }

  function formatPercent(value) {
    if (value === null) return "";
    return `${Number((100 * value).toFixed(2))}%`;
  }

  function formatUnderPointer(format) {
    return (_plot, value) => (value === null ? "" : format(value));
  }

  function makeAxis(format, options) {
    return {
      stroke: "#555",
      grid: { stroke: "#eee", width: 1 },
      ticks: { show: false },
      values: (_plot, ticks) => ticks.map(format),
      ...options,
    };
  }

  function makeXAxis(format, label) {
    const space = (_plot, _axis, low, high) => 24 + 7 * Math.max(...[low, high].map((end) => format(Number(end.toPrecision(2))).length));
    return makeAxis(format, { size: 24, space, label, labelSize: 18, labelFont: "12px system-ui" });
  }

  // The axis is as wide as its longest label.
  function makeYAxis(format) {
    const size = (_plot, labels) => Math.max(52, ...(labels ?? []).map((label) => 16 + 7 * label.length));
    return makeAxis(format, { size });
  }

  // This strokes a line through points whose x and y are in the units of the chart.
  function strokeLine(plot, points, colour, { width = 1, dash = [] } = {}) {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    ctx.beginPath();
    for (const [x, y] of points) ctx.lineTo(plot.valToPos(x, "x", true), plot.valToPos(y, "y", true));
    ctx.strokeStyle = colour;
    ctx.lineWidth = width * uPlot.pxRatio;
    ctx.lineCap = dash.length ? "butt" : "round";
    ctx.setLineDash(dash.map((length) => length * uPlot.pxRatio));
    ctx.stroke();
    ctx.restore();
  }

  // The legend shows the value under the pointer. Without a pointer it shows the kept round, or else
  // where a curve ends, except in a chart of rates, whose curves always end in the same place.
  function makeLegendFormatter(chart, format) {
    return (plot, value, seriesIndex, pointIndex) => {
      if (pointIndex !== null) return format(value);
      if (chart.scale === "rates") return "";
      if (chart.kept_round !== null) {
        const text = format(plot.data[seriesIndex][chart.x.indexOf(chart.kept_round)]);
        return seriesIndex === 0 ? `${text} (kept)` : text;
      }
      return format(plot.data[seriesIndex].findLast((each) => each !== null) ?? null);
    };
  }

  function makeScales(chart) {
    const x = { time: false };
    const y = { distr: chart.scale === "log" ? LOG_SCALE : LINEAR_SCALE };
    if (chart.scale === "rates") {
      x.range = [0, 1];
      y.range = [0, 1];
    } else if (chart.scale === "count") {
      y.range = (_plot, _lowest, highest) => [0, 1.1 * highest];
    }
    return { x, y };
  }

  function makeSeries(chart, label, index, format) {
    const series = {
      label,
      value: makeLegendFormatter(chart, format),
      stroke: SERIES_COLOURS[index],
      width: 2,
      spanGaps: true,
      points: { show: false },
    };
    if (index > 0) series.dash = [5, 3];
    if (chart.scale === "count") series.paths = uPlot.paths.stepped({ align: 1 });
    return series;
  }

  function markKeptRound(plot, round) {
    if (round === null || round < plot.scales.x.min || round > plot.scales.x.max) return;
    const { ctx, bbox } = plot;
    strokeLine(plot, [[round, plot.scales.y.min], [round, plot.scales.y.max]], "#555", { dash: [2, 3] });
    ctx.save();
    ctx.font = `${11 * uPlot.pxRatio}px system-ui`;
    ctx.fillStyle = "#555";
    ctx.textAlign = "center";
    ctx.textBaseline = "bottom";
    ctx.fillText("kept", plot.valToPos(round, "x", true), bbox.top);
    ctx.restore();
  }

  // uPlot needs x to rise strictly, and drops points that share the first or the last. A curve of
  // rates has many such, so each point moves by an invisible amount.
  function separateEqualRates(rates) {
    return rates.map((rate, index) => rate + 1e-7 * (index / (rates.length - 1) - rate));
  }

  function makeLineOptions(chart) {
    const formatX = chart.scale === "rates" ? formatPercent : formatNumber;
    const formatY = ["rates", "percent"].includes(chart.scale) ? formatPercent : formatNumber;
    const xAxis = makeXAxis(formatX, chart.x_label);
    const yAxis = makeYAxis(formatY);
    if (chart.scale !== "rates") xAxis.incrs = WHOLE_TICK_STEPS;
    if (chart.scale === "count") yAxis.incrs = WHOLE_TICK_STEPS;
    return {
      scales: makeScales(chart),
      axes: [xAxis, yAxis],
      series: [
        { label: chart.x_label, value: makeLegendFormatter(chart, formatX) },
        ...Object.keys(chart.series).map((label, index) => makeSeries(chart, label, index, formatY)),
      ],
      data: [chart.scale === "rates" ? separateEqualRates(chart.x) : chart.x, ...Object.values(chart.series)],
      hooks: { drawAxes: [(plot) => markKeptRound(plot, chart.kept_round)] },
    };
  }

  function findPaddedRange(values) {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const margin = 0.05 * (high - low || Math.abs(high) || 1);
    return [low - margin, high + margin];
  }

  function findReferenceLine(chart, min, max) {
    if (chart.reference === "zero") return [[min, 0], [max, 0]];
    if (chart.reference === "diagonal") return [[min, min], [max, max]];
    return chart.x.map((x, index) => [x, chart.reference[index]]);
  }

  function drawErrorBars(plot, chart) {
    const { min, max } = plot.scales.x;
    // A very short line with round ends is a dot.
    for (const [x, y] of chart.dots) strokeLine(plot, [[x, y], [x + 1e-4 * (max - min), y]], "#8888", { width: 3.5 });
    strokeLine(plot, findReferenceLine(chart, min, max), SERIES_COLOURS[1], { width: 1.5, dash: [5, 3] });
    chart.bars.forEach((ends, index) => strokeLine(plot, ends.map((end) => [chart.x[index], end]), SERIES_COLOURS[0], { width: 1.5 }));
  }

  function makeErrorBarOptions(chart) {
    const format = chart.is_percent ? formatPercent : formatNumber;
    const xValues = [...chart.x, ...chart.dots.map(([x]) => x)];
    const yValues = [...chart.bars.flat(), ...chart.dots.map(([, y]) => y)];
    const reference = findReferenceLine(chart, Math.min(...xValues), Math.max(...xValues));
    const yRange = findPaddedRange([...yValues, ...reference.map(([, y]) => y)]);
    const xAxis = makeXAxis(format, chart.x_label);
    if (chart.x.every(Number.isInteger) && !chart.is_percent) xAxis.incrs = WHOLE_TICK_STEPS;
    const order = [...chart.x.keys()].sort((first, second) => chart.x[first] - chart.x[second]);
    return {
      scales: { x: { time: false, range: findPaddedRange(xValues) }, y: { range: yRange } },
      height: ERROR_BAR_CHART_HEIGHT,
      axes: [xAxis, { ...makeYAxis(format), label: chart.y_label, labelSize: 18, labelFont: "12px system-ui" }],
      series: [
        { label: "at", value: formatUnderPointer(format) },
        {
          label: chart.y_label,
          value: formatUnderPointer(format),
          stroke: SERIES_COLOURS[0],
          width: 1.5,
          points: { show: true, size: 7, fill: SERIES_COLOURS[0] },
        },
      ],
      data: [order.map((index) => chart.x[index]), order.map((index) => chart.y[index])],
      cursor: { y: false, drag: { x: false } },
      hooks: { drawAxes: [(plot) => drawErrorBars(plot, chart)] },
    };
  }

  function drawHistogram(plot, chart) {
    const { left, top, width, height } = plot.bbox;
    const binWidth = (chart.x.at(-1) - chart.x[0]) / chart.histogram.length;
    const findEdge = (bin) => Math.min(Math.max(plot.valToPos(chart.x[0] + bin * binWidth, "x", true), left), left + width);
    plot.ctx.save();
    plot.ctx.fillStyle = "#ddd";
    chart.histogram.forEach((rows, bin) => {
      const barHeight = Math.ceil(rows * HISTOGRAM_HEIGHT * height);
      plot.ctx.fillRect(findEdge(bin), top + height - barHeight, findEdge(bin + 1) - findEdge(bin), barHeight);
    });
    plot.ctx.restore();
  }

  function drawBands(plot, chart) {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    ctx.globalAlpha = BAND_OPACITY;
    Object.keys(chart.series).forEach((label, index) => {
      const known = chart.x.map((x, at) => [x, chart.bands[label]?.[at]]).filter(([, limits]) => limits);
      const outline = [...known.map(([x, [low]]) => [x, low]), ...known.map(([x, [, high]]) => [x, high]).reverse()];
      ctx.beginPath();
      for (const [x, y] of outline) ctx.lineTo(plot.valToPos(x, "x", true), plot.valToPos(y, "y", true));
      ctx.fillStyle = SERIES_COLOURS[index];
      ctx.fill();
    });
    ctx.restore();
  }

  function makeCurveOptions(chart) {
    const formatX = {
      number: formatColumnValue,
      date: (seconds) => new Date(1000 * seconds).toISOString().slice(0, 10),
      time: (seconds) => new Date(1000 * seconds).toISOString().slice(11, 16),
    }[chart.x_format];
    const longestLabel = Math.max(formatX(chart.x[0]).length, formatX(chart.x.at(-1)).length);
    const isTime = chart.x_format !== "number";
    return {
      // uPlot puts the ticks of a time scale at whole hours, days or months of this time zone.
      tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC"),
      scales: { x: { time: isTime }, y: { range: chart.y_range } },
      axes: [
        makeAxis(formatX, { size: 24, space: Math.max(40, 8 * longestLabel) }),
        makeYAxis(formatNumber),
      ],
      series: [
        { label: "at", value: formatUnderPointer(formatX) },
        ...Object.keys(chart.series).map((label, index) => ({
          ...makeSeries(chart, label, index, formatNumber),
          value: formatUnderPointer(formatNumber),
        })),
      ],
      data: [chart.x, ...Object.values(chart.series)],
      hooks: { drawAxes: [(plot) => drawHistogram(plot, chart), (plot) => drawBands(plot, chart)] },
    };
  }

  function makeOptions(chart) {
    if ("histogram" in chart) return makeCurveOptions(chart);
    return "bars" in chart ? makeErrorBarOptions(chart) : makeLineOptions(chart);
  }

  function drawChart(figure) {
    const chart = JSON.parse(figure.dataset.chart);
    const { data, ...options } = {
      width: figure.clientWidth,
      height: CHART_HEIGHT,
      padding: [14, 18, 0, 0],
      cursor: { y: false },
      ...makeOptions(chart),
    };
    // A live page draws a chart anew whenever its data change, so its zoom is kept by its name.
    const name = `${figure.closest("section")?.querySelector("h2").textContent}: ${chart.title}`;
    const rememberZoom = (plot) => {
      const { left, width } = plot.select;
      if (width) zoomsByName.set(name, { min: plot.posToVal(left, "x"), max: plot.posToVal(left + width, "x") });
    };
    options.hooks.setSelect = [rememberZoom];
    const plot = new uPlot(options, data, figure);
    // Only a chart against the rounds has values to show while the pointer is elsewhere.
    figure.classList.toggle("needs-pointer", !("kept_round" in chart) || chart.scale === "rates");
    plot.over.addEventListener("dblclick", () => zoomsByName.delete(name));
    if (zoomsByName.has(name)) plot.setScale("x", zoomsByName.get(name));
    return plot;
  }

  // This discards the plots of figures that have left the page, and draws the figures that are new.
  function updateCharts() {
    for (const [figure, plot] of plotsByFigure) {
      if (!figure.isConnected) {
        plot.destroy();
        plotsByFigure.delete(figure);
      }
    }
    for (const figure of document.querySelectorAll("figure[data-chart]")) {
      if (!plotsByFigure.has(figure)) plotsByFigure.set(figure, drawChart(figure));
    }
  }

  function resizeCharts() {
    for (const [figure, plot] of plotsByFigure) {
      plot.setSize({ width: figure.clientWidth, height: plot.height });
    }
  }

  const main = document.querySelector("main");
  // This is the HTML of each section as it was served, before any chart was drawn into it.
  let servedSections = [...main.children].map((section) => section.outerHTML);

  // Only the sections that have changed are replaced, so that the reader keeps a selection.
  function replaceChangedSections(html) {
    const fetchedPage = new DOMParser().parseFromString(html, "text/html");
    const sections = [...fetchedPage.querySelector("main").children];
    const fetchedSections = sections.map((section) => section.outerHTML);
    sections.forEach((section, index) => {
      if (index >= servedSections.length) {
        main.append(section);
      } else if (fetchedSections[index] !== servedSections[index]) {
        main.children[index].replaceWith(section);
      }
    });
    while (main.children.length > sections.length) main.lastElementChild.remove();
    servedSections = fetchedSections;
  }

  let failuresInARow = 0;
  let isDragging = false;

  async function refreshPage() {
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MILLISECONDS) });
      if (!response.ok) throw new Error(response.statusText);
      const html = await response.text();
      // A chart must not be replaced while the reader drags across it.
      if (!isDragging) replaceChangedSections(html);
      failuresInARow = 0;
    } catch {
      failuresInARow += 1;
    }
    setTimeout(refreshPage, REFRESH_MILLISECONDS);
    document.getElementById("stale").hidden = failuresInARow < FAILURES_BEFORE_WARNING;
    updateCharts();
  }

  updateCharts();
  addEventListener("resize", resizeCharts);
  for (const type of ["mousedown", "mousemove", "mouseup"]) {
    addEventListener(type, (event) => (isDragging = event.buttons === 1));
  }
  if ("live" in document.body.dataset) setTimeout(refreshPage, REFRESH_MILLISECONDS);
})();
