// Draws the reports that html.c put in the page. Names are untrusted: they only ever become text
// nodes and title attributes.
"use strict";

// The report in hand, in its saved form, and what html.c says of its stacks.
let report, stacks;

const ROWS_AT_A_TIME = 200;
const STACKS_SHOWN = 20;
const NAMES_SHOWN = 4;
const WHOLE_NAME_MOST = 40;
const SPARK_OCTAVES_LEAST = 12;

// el("td.name", {title: text}, children...). Children may be nested in arrays, or false.
function el(spec, ...children) {
	const [tag, ...classes] = spec.split(".");
	const node = document.createElement(tag);
	node.classList.add(...classes);
	if (children[0]?.constructor === Object)
		Object.assign(node, children.shift());
	return fill(node, children);
}

// Control characters and direction marks could make one name look like another.
function printable(text) {
	return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, character => {
		const code = character.codePointAt(0), hex = code.toString(16);
		return {"\n": "\\n", "\t": "\\t"}[character] ??
			(code < 0x80 ? `\\x${hex.padStart(2, "0")}` : `\\u${hex.padStart(4, "0")}`);
	});
}

function fill(node, children) {
	node.replaceChildren();
	for (const child of children.flat(Infinity))
		if (child)
			node.append(typeof child === "string" ? printable(child) : child);
	return node;
}

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), -Infinity);
const dataOf = name => [...document.querySelectorAll(`script[id^=${name}]`)].map(node => JSON.parse(node.textContent));
const count = number => number.toLocaleString("en-US");

function duration(ns) {
	if (ns < 1000)
		return `${Math.round(ns)}ns`;
	const units = [["µs", 1e3, 999.5], ["ms", 1e6, 999.5], ["s", 1e9, 120], ["m", 60e9, 120]];
	const [unit, size] = units.find(([, size, limit]) => ns < size * limit) ?? ["h", 3600e9];
	const decimals = ns < size * 9.995 ? 2 : ns < size * 99.95 ? 1 : 0;
	return (Math.round(ns * 10 ** decimals / size) / 10 ** decimals).toFixed(decimals) + unit;
}

function percent(part, whole) {
	const share = whole ? 100 * part / whole : 0;
	if (share > 99.95 && share < 100)
		return ">99.9%";
	return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(share % 100 ? 1 : 0)}%`;
}

function facts(pairs) {
	return el("dl", pairs.filter(([, value]) => value).map(([name, value]) =>
		el("div", el("dt", name), el("dd", String(value)))));
}

function heading(title, hint, control) {
	return el("div.heading", el("h2", title), el("span.faint", hint), control);
}

function searchBox(placeholder, changed) {
	return el("input", {type: "search", placeholder, ariaLabel: placeholder,
		oninput: event => changed(event.target.value.toLowerCase())});
}

// ---- Distributions. An octave is the durations from one power of two up to the next. ----

const octaveOf = ns => Math.floor(Math.log2(Math.max(ns, 1)));

function octaveRange(bins) {
	return [-most(bins, bin => -octaveOf(bin.lo_ns)), most(bins, bin => octaveOf(bin.lo_ns))];
}

// Rows are even for a narrow spread, and octaves for a wide one; a mix would draw false peaks.
function histogramRows(bins) {
	const first = bins[0].lo_ns, last = bins.at(-1).lo_ns, rows = [];
	let width = bins.at(-1).hi_ns - last;
	while (last - first >= 12 * width)
		width *= 2;
	const around = last <= 8 * Math.max(first, 10) ?
		ns => ({lo: ns - ns % width, hi: ns - ns % width + width, count: 0}) :
		ns => ({lo: ns < 2 ? 0 : 2 ** octaveOf(ns), hi: 2 ** (octaveOf(ns) + 1), count: 0});
	for (const bin of bins) {
		while (!rows.length || bin.lo_ns >= rows.at(-1).hi)
			rows.push(around(rows.at(-1)?.hi ?? bin.lo_ns));
		rows.at(-1).count += bin.count;
	}
	return rows;
}

function histogram(title, bins) {
	if (!bins.length)
		return null;
	const rows = histogramRows(bins);
	const total = sum(rows, row => row.count), peak = most(rows, row => row.count);
	return el("div", el("h3", title), el("div.histogram", rows.map(row => [
		el("span.faint", `${duration(row.lo)} – ${duration(row.hi)}`),
		el("div.bar", {style: `width: max(${row.count ? 2 : 0}px, ${100 * row.count / peak}%)`}),
		el("span", row.count && count(row.count)),
		el("span.faint", row.count && percent(row.count, total)),
	])));
}

// A column of small histograms. They share one axis, so that the rows can be compared.
function sparkColumn(items, binsOf) {
	const [lowest, last] = octaveRange(items.flatMap(binsOf));
	const first = Math.max(0, Math.min(lowest, last + 1 - SPARK_OCTAVES_LEAST));
	const draw = item => {
		const counts = Array(last - first + 1).fill(0);
		for (const bin of binsOf(item))
			counts[octaveOf(bin.lo_ns) - first] += bin.count;
		const peak = Math.max(...counts);
		return el("div.spark", counts.map(n =>
			el("i", {style: `height: ${n ? 12 + 88 * n / peak : 0}%`})));
	};
	return lowest <= last && {title: `${duration(2 ** first)} … ${duration(2 ** (last + 1))}`, draw};
}

// ---- Stacks ----

const baseName = path => path.slice(path.lastIndexOf("/") + 1);

// The frames as the programmer sees them. Without debug information, those are the machine's.
function framesOf(owner, field = "stack") {
	return owner[field.replace(/stack$/, "frames")] ??
		(owner[field] ?? []).map((name, i) => ({name, location: owner[`${field}_locations`]?.[i]}));
}

function stack(owner, field = "stack") {
	const place = ({file, line, location}) => file ? baseName(file) + (line ? `:${line}` : "") : location;
	return el("div.stack", framesOf(owner, field).map(frame =>
		el("div", frame.name, el("span", {title: frame.file ?? ""}, place(frame), frame.inlined && " (inlined)"))));
}

// A line for each item, which opens on its stack.
function stackList(title, items, summary) {
	return items.length && el("div", el("h3", title),
		items.slice(0, STACKS_SHOWN).map((item, i) =>
			el("details", {open: i === 0}, el("summary", summary(item)), stack(item))),
		items.length > STACKS_SHOWN && el("p.faint", `and ${count(items.length - STACKS_SHOWN)} more`));
}

function thread(tid) {
	const name = report.threads?.find(known => known.tid === tid)?.name;
	return `thread ${tid}${name ? ` (${name})` : ""}`;
}

// ---- Tables ----

// A long name is cut at its end, so its class's template arguments could hide the function's own name.
function withoutTemplateArguments(name) {
	const shorter = name.replace(/(?<=\w)(?<!\boperator)<[^<>]+>/g, "‹›");
	return shorter === name ? name.replaceAll("‹›", "<>") : withoutTemplateArguments(shorter);
}

const nameColumn = title => ({title, style: ".name", value: item => item.name,
	show: name => name.length > WHOLE_NAME_MOST ? withoutTemplateArguments(name) : name});
const wordsColumn = (title, value) => ({title, style: ".words", value, show: String});
const countColumn = (title, value) => ({title, value, show: count});
const timeColumn = (title, value) => ({title, value, show: ns => ns ? duration(ns) : "–"});

// A table that sorts and filters, and below it describe(item) of the chosen row.
function table(title, items, allColumns, describe, summary = count(items.length), lastLine = null) {
	const columns = allColumns.filter(Boolean), order = [...items];
	const body = el("tbody"), footer = el("p"), detail = el("section");
	let wanted = "", limit = ROWS_AT_A_TIME, chosen = items[0];

	function row(item) {
		const node = el("tr", columns.map(column => column.draw ? el("td", column.draw(item)) :
			el(`td${column.style ?? ""}`, column.show(column.value(item)))));
		node.title = item.name;
		if (!describe)
			return node;
		const choose = () => {
			chosen = item;
			for (const other of body.children)
				other.ariaSelected = other === node;
			fill(detail, describe(item));
		};
		return Object.assign(node, {tabIndex: 0, ariaSelected: item === chosen, onclick: choose,
			onkeydown: event => event.key === "Enter" && choose()});
	}

	function draw() {
		const found = order.filter(item => item.name.toLowerCase().includes(wanted));
		fill(body, found.slice(0, limit).map(row));
		fill(footer, [found.length > limit && el("button", {onclick: () => { limit *= 2; draw(); }},
			`Show more of the ${count(found.length)}`), !found.length && "Nothing to show."]);
	}

	function sortBy(column, header) {
		const rising = header.ariaSort ? header.ariaSort === "descending" : Boolean(column.style);
		for (const other of header.parentNode.children)
			other.ariaSort = null;
		header.ariaSort = rising ? "ascending" : "descending";
		const [low, high] = rising ? [-1, 1] : [1, -1];
		order.sort((a, b) => column.value(a) < column.value(b) ? low :
			column.value(a) > column.value(b) ? high : 0);
		draw();
	}

	const headers = columns.map(column => el(column.style ? "th.words" : "th",
		{onclick: event => column.value && sortBy(column, event.target)}, column.title));
	draw();
	if (describe && chosen)
		fill(detail, describe(chosen));
	return [el("section",
		heading(title, summary + (describe ? " · choose a row for its details" : ""),
			searchBox("Filter by name", text => { wanted = text; draw(); })),
		el("div.scroll", el("table", el("thead", el("tr", headers)), body)), footer, lastLine), detail];
}

// ---- The page ----

// html.c makes addParts() of the kinds' scripts. Each adds {kind, sections, facts, caveats} here if the
// report in hand has its figures. The header shows facts before the overhead, and caveats after it.
let parts;

function header() {
	const runs = report.merged_runs ?? [report];
	const few = (all, list = [...new Set(all)]) =>
		list.slice(0, NAMES_SHOWN).join(", ") + (list.length > NAMES_SHOWN ? ", …" : "");
	const start = report.start_unix_ns && new Date(report.start_unix_ns / 1e6).toISOString();
	return el("header", el("div.brand", `sonde ${report.kind}`),
		el("h1", report.command || few(runs.map(run => run.command))),
		facts([["Runs merged", report.merged_runs?.length], ["Pid", report.command !== "the whole system" && few(report.pids)],
			["Host", few(runs.map(run => run.host))], ["Started", start && `${start.slice(0, 19).replace("T", " ")} UTC`],
			["Traced for", duration(report.duration_ns)], ["Exit status", report.exit_status?.toString()],
			...parts.flatMap(part => part.facts ?? []),
			["Overhead", report.overhead_percent &&
				(report.overhead_most_percent >= 1
					? `${percent(report.overhead_least_percent || 0, 100)} to ${percent(report.overhead_most_percent, 100)}`
					: percent(report.overhead_percent, 100).replace(/^\d/, "about $&"))],
			...parts.flatMap(part => part.caveats ?? []),
			["Lost events", count(report.lost)]]),
		stacks.narrowing && el("p.narrowed", `${stacks.narrowing} Shares are of the whole.`),
		(report.notes ?? []).map(note => el("p.faint", note)));
}

function warnings() {
	return el("section.warning", [
		...report.losses.map(loss => `Lost ${count(loss.count)}: ${loss.reason}`),
		...(report.unmatched ?? []).map(pattern => `'${pattern}' never matched a function`),
		...report.warnings,
	].map(text => el("p", text)));
}

// Without a script for its kind, a report keeps its plain text.
function drawReport(plain) {
	parts = [];
	addParts();
	plain.remove();
	if (!parts.some(part => part.kind === report.kind))
		return el("div.pane", plain);
	return el("div.pane", header(), warnings(), parts.map(part => part.sections()));
}

// Several reports get a tab each.
function drawReports() {
	const reports = dataOf("report"), allStacks = dataOf("stacks");
	const takeUp = i => { [report, stacks] = [reports[i], allStacks[i]]; };
	const panes = [...document.querySelectorAll(".plain")].map((plain, i) => (takeUp(i), drawReport(plain)));
	const tabs = reports.map(({kind}, i) => {
		const earlier = sum(reports.slice(0, i), other => other.kind === kind);
		return el("button", {onclick: () => choose(i)}, kind, earlier && ` ${earlier + 1}`);
	});

	function choose(chosen) {
		takeUp(chosen);
		panes.forEach((pane, i) => {
			pane.classList.toggle("behind", i !== chosen);
			tabs[i].ariaPressed = i === chosen;
		});
	}

	fill(document.querySelector("main"), [tabs.length > 1 && el("nav", tabs), panes]);
	choose(0);
}
