// The sections of the HTML page for `sonde heap`, drawn with the helpers of ui/formats/html.js.

function heapBytes(bytes) {
	const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
	let unit = 0;
	for (; bytes >= 999.5; unit++)
		bytes /= 1024;
	return bytes.toFixed(!unit ? 0 : bytes < 9.995 ? 2 : bytes < 99.95 ? 1 : 0) + units[unit];
}

const heapRate = bytes => `${heapBytes(bytes * 1e9 / Math.max(report.duration_ns, 1))}/s`;

// Each series is {name, colour, dashed, runs}, and each of its runs is a list of [ns, bytes].
function heapChart(allSeries, height) {
	const series = allSeries.filter(({runs}) => runs.flat().some(([, bytes]) => bytes));
	const points = series.flatMap(({runs}) => runs.flat());
	const end = most(points, ([ns]) => ns) || 1, top = most(points, ([, bytes]) => bytes);
	const shape = (tag, attributes) => {
		const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
		Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
		return node;
	};
	if (!series.length)
		return null;
	const plot = shape("svg", {viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img",
		"aria-label": `${series.map(({name}) => name).join(", ")}: up to ${heapBytes(top)}`,
		style: `flex: 1; min-width: 0; height: ${height}px; overflow: visible; ` +
			"border: solid var(--line); border-width: 0 0 1px 1px"});
	for (const {colour, dashed, runs} of series)
		for (const run of runs)
			plot.append(shape("polyline", {
				points: run.map(([ns, bytes]) => [1000 * ns / end, 100 - 100 * bytes / top]).join(" "),
				"vector-effect": "non-scaling-stroke",
				style: `fill: none; stroke: ${colour}; stroke-width: 2; stroke-dasharray: ${dashed ? 5 : 0}`}));
	return el("div",
		el("div", {style: "display: flex"},
			el("div.faint", {style: "display: grid; align-content: space-between; width: 64px; font-size: 12px"},
				el("span", heapBytes(top)), el("span", heapBytes(top / 2)), el("span", "0")), plot),
		el("div.axis", el("span", "0"),
			series.map(({name, colour, dashed}) => el("span", {style: `color: ${colour}`}, `${dashed ? "┄" : "━"} ${name}`)),
			el("span", duration(end))));
}

// A merged report has the points of one run after those of another.
function heapGrowth() {
	const runs = [];
	for (const point of report.growth ?? [])
		if (runs.length && point.at_ns >= runs.at(-1).at(-1).at_ns)
			runs.at(-1).push(point);
		else
			runs.push([point]);
	const of = field => runs.map(run => run.map(point => [point.at_ns, point[field] ?? 0]));
	const chart = heapChart([
		{name: "live blocks", colour: "var(--accent)", runs: of("live_bytes")},
		{name: "live mappings", colour: "var(--heat)", runs: of("live_mapped_bytes")},
		{name: "growth of the resident set", colour: "var(--faint)", dashed: true, runs: of("resident_growth_bytes")},
	], 180);
	return chart && el("section",
		heading("Growth over time", `since the trace began${report.narrowed_by ? " · of the whole heap" : ""}`), chart);
}

// The ages of a site's live blocks tell when they came.
function heapSiteGrowth(site) {
	const bins = [...site.live_bytes_by_age ?? []].reverse(), run = [[0, 0]];
	const end = report.merged_runs ? most(report.merged_runs, each => each.duration_ns) : report.duration_ns;
	let bytes = 0;
	for (const bin of bins)
		run.push([Math.max(0, end - bin.hi_ns), bytes], [Math.max(0, end - bin.lo_ns), bytes += bin.count]);
	run.push([end, bytes]);
	return bytes && el("div", el("h3", "When what is still live was allocated"),
		heapChart([{name: "live", colour: "var(--accent)", runs: [run]}], 110));
}

function heapSizes(sizes = []) {
	const peak = most(sizes, size => size.allocations ?? 0) || 1;
	return el("div.histogram", sizes.map(({lo_bytes, hi_bytes, allocations = 0, bytes = 0}) => [
		el("span.faint", `${heapBytes(lo_bytes)} – ${heapBytes(hi_bytes)}`),
		el("div.bar", {style: `width: max(2px, ${100 * allocations / peak}%)`}),
		el("span", count(allocations)),
		el("span.faint", heapBytes(bytes)),
	]));
}

function heapSiteDetails(site) {
	const threads = (site.threads ?? []).filter(each => each.tid).map(each => thread(each.tid));
	return [el("h2.code", site.name),
		el("p.faint", threads.slice(0, NAMES_SHOWN).join(", "),
			threads.length > NAMES_SHOWN && ` and ${count(threads.length - NAMES_SHOWN)} more`),
		el("div.halves", el("div", el("h3", "Stack"), stack(site)),
			el("div", heapSiteGrowth(site), el("h3", "Sizes"), heapSizes(site.sizes)))];
}

function heapMedianAge(site) {
	const bins = site.live_bytes_by_age ?? [];
	let rest = sum(bins, bin => bin.count) / 2;
	return bins.find(bin => (rest -= bin.count) <= 0)?.lo_ns ?? 0;
}

function heapSections() {
	const bytesColumn = (title, value) => ({title, value, show: heapBytes});
	const source = report.sites.some(site => site.source !== "allocator") && wordsColumn("From", site => site.cache ?? site.source);
	const live = report.sites.filter(site => site.live_bytes);
	return [
		heapGrowth(),
		live.length && table("Sites that grew", live, [nameColumn("Site"), source,
			bytesColumn("Live", site => site.live_bytes),
			countColumn("Blocks", site => site.live_allocations),
			{title: "Growth", value: site => site.live_bytes, show: heapRate},
			!report.is_of_intervals && timeColumn("Median age", heapMedianAge)], heapSiteDetails),
		flameGraph("live bytes", heapBytes),
		report.sites.length && table("Sites that allocate most", [...report.sites].sort((a, b) => b.bytes - a.bytes),
			[nameColumn("Site"), source, bytesColumn("Allocated", site => site.bytes),
				countColumn("Blocks", site => site.allocations),
				!report.merged_runs && !report.is_of_intervals && bytesColumn("At the peak", site => site.bytes_at_peak ?? 0),
				bytesColumn("Live", site => site.live_bytes)], heapSiteDetails),
		report.sizes && el("section", heading("Sizes", "blocks, and their bytes"), heapSizes(report.sizes)),
	];
}

if (report.kind === "heap")
	parts.push({kind: "heap", sections: heapSections,
		facts: [["Live", heapBytes(report.live_bytes)],
			["Live mappings", report.live_mapped_bytes && heapBytes(report.live_mapped_bytes)],
			["Resident set grew by", report.resident_bytes && heapBytes(report.resident_growth_bytes)],
			["Peak", heapBytes(report.peak_bytes)], ["Allocated", heapBytes(report.bytes)],
			["Figures", report.sample_bytes ? `sampled every ${heapBytes(report.sample_bytes)}` : "exact"]]});
