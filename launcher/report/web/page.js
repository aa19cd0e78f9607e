// This script draws each <figure data-chart> with uPlot, and keeps a live page up to date.
// The attribute holds a `LineChart` or a `CurveChart` of blocks.py as JSON.
(() => {
  const SERIES_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7"];
  const CHART_HEIGHT = 200;
  const HISTOGRAM_HEIGHT = 0.25; // This is the share of a chart's height that the fullest bin takes.
  const REFRESH_MILLISECONDS = 1000;
  const WHOLE_TICK_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8].flatMap((n) => [n, 2 * n, 5 * n]);
  // These are uPlot's codes for the distribution of a scale.
  const LINEAR_SCALE = 1;
  const LOG_SCALE = 3;

  const plotsByFigure = new Map();

  function formatNumber(value) {
    if (value === null) return "";
    const size = Math.abs(value);
    if (Number.isInteger(value) && size < 1e7) return value.toLocaleString("en");
    if (size < 1e-3 || size >= 1e7) return Number(value.toPrecision(2)).toExponential();
    return String(Number(value.toPrecision(4)));
  }

  // A column may vary only in its later digits, as a latitude or a year does.
  function formatColumnValue(value) {
    const size = Math.abs(value);
    if (size && (size < 1e-4 || size >= 1e9)) return Number(value.toPrecision(6)).toExponential();
    return value.toLocaleString("en", { maximumSignificantDigits: 6, useGrouping: size >= 1e4 });
  }

  function formatPercent(value) {
    if (value === null) return "";
    return `${Number((100 * value).toFixed(2))}%`;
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

  // The legend shows the value under the pointer. Without a pointer it shows where a curve ends,
  // except in a chart of rates, whose curves always end in the same place.
  function makeLegendFormatter(chart, format) {
    return (plot, value, seriesIndex, pointIndex) => {
      if (pointIndex !== null) return format(value);
      if (chart.scale === "rates") return "";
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

  function makeLineOptions(chart) {
    const formatX = chart.scale === "rates" ? formatPercent : formatNumber;
    const formatY = ["rates", "percent"].includes(chart.scale) ? formatPercent : formatNumber;
    const xAxis = makeAxis(formatX, { size: 24, label: chart.x_label, labelSize: 18, labelFont: "12px system-ui" });
    const yAxis = makeAxis(formatY, { size: 52 });
    if (chart.scale !== "rates") xAxis.incrs = WHOLE_TICK_STEPS;
    if (chart.scale === "count") yAxis.incrs = WHOLE_TICK_STEPS;
    return {
      scales: makeScales(chart),
      axes: [xAxis, yAxis],
      series: [
        { label: chart.x_label, value: makeLegendFormatter(chart, formatX) },
        ...Object.keys(chart.series).map((label, index) => makeSeries(chart, label, index, formatY)),
      ],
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

  function makeCurveOptions(chart) {
    const formatX = {
      number: formatColumnValue,
      date: (seconds) => new Date(1000 * seconds).toISOString().slice(0, 10),
      time: (seconds) => new Date(1000 * seconds).toISOString().slice(11, 16),
    }[chart.x_format];
    const underPointer = (format) => (_plot, value) => (value === null ? "" : format(value));
    const longestLabel = Math.max(formatX(chart.x[0]).length, formatX(chart.x.at(-1)).length);
    const longestEffect = Math.max(...chart.y_range.map((limit) => formatNumber(Number(limit.toPrecision(2))).length));
    const isTime = chart.x_format !== "number";
    return {
      // uPlot puts the ticks of a time scale at whole hours, days or months of this time zone.
      tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC"),
      scales: { x: { time: isTime }, y: { range: chart.y_range } },
      axes: [
        makeAxis(formatX, { size: 24, space: Math.max(40, 8 * longestLabel) }),
        makeAxis(formatNumber, { size: Math.max(52, 12 + 7 * longestEffect) }),
      ],
      series: [
        { label: "at", value: underPointer(formatX) },
        ...Object.keys(chart.series).map((label, index) => ({
          ...makeSeries(chart, label, index, formatNumber),
          value: underPointer(formatNumber),
        })),
      ],
      hooks: { drawAxes: [(plot) => drawHistogram(plot, chart)] },
    };
  }

  function drawChart(figure) {
    const chart = JSON.parse(figure.dataset.chart);
    const options = {
      width: figure.clientWidth,
      height: CHART_HEIGHT,
      padding: [10, 18, 0, 0],
      cursor: { y: false },
      ...("histogram" in chart ? makeCurveOptions(chart) : makeLineOptions(chart)),
    };
    return new uPlot(options, [chart.x, ...Object.values(chart.series)], figure);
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
      plot.setSize({ width: figure.clientWidth, height: CHART_HEIGHT });
    }
  }

  const main = document.querySelector("main");
  // This is the HTML of each section as it was served, before any chart was drawn into it.
  let servedSections = [...main.children].map((section) => section.outerHTML);

  // Only the sections that have changed are replaced, so that the reader keeps a selection or a zoom.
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

  async function refreshPage() {
    let html;
    try {
      const response = await fetch(location.href);
      html = await response.text();
    } catch {
      document.getElementById("stale").hidden = false;
      return;
    }
    replaceChangedSections(html);
    updateCharts();
    setTimeout(refreshPage, REFRESH_MILLISECONDS);
  }

  updateCharts();
  addEventListener("resize", resizeCharts);
  if ("live" in document.body.dataset) setTimeout(refreshPage, REFRESH_MILLISECONDS);
})();
