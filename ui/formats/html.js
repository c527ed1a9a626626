// Draws the report that html.c put in the page. Names are untrusted: they only ever become text
// nodes and title attributes.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const folded = JSON.parse(document.getElementById("folded").textContent);
const ROWS_AT_A_TIME = 200;
const STACKS_SHOWN = 20;
const NAMES_SHOWN = 4;
const WHOLE_NAME_MOST = 40;
const SPARK_OCTAVES_LEAST = 12;
const HEATMAP_COLUMNS = 64;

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

// A column of small histograms on one axis, so that rows compare.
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

function heatmap(map) {
	if (!map)
		return null;
	const [first, last] = octaveRange(map.cells);
	// The axis is the whole run, so that a function that fell silent shows it.
	const longest = most(report.merged_runs ?? [report], run => run.duration_ns);
	const columns = Math.max(most(map.cells, cell => cell.column) + 1,
		Math.min(Math.round(longest / map.step_ns), HEATMAP_COLUMNS));
	const peak = most(map.cells, cell => cell.count);
	const grid = el("div.heatmap", {style: `grid-template-columns: 63px repeat(${columns}, 1fr)`});
	for (let octave = first; octave <= last; octave++)
		grid.append(el("span", duration(2 ** octave)), ...Array.from({length: columns}, () => el("i")));
	for (const cell of map.cells) {
		const node = grid.children[(octaveOf(cell.lo_ns) - first) * (columns + 1) + cell.column + 1];
		node.style.opacity = 0.15 + 0.85 * Math.sqrt(cell.count / peak);
		node.title = `${count(cell.count)} calls of ${duration(cell.lo_ns)} to ` +
			`${duration(cell.hi_ns)}, ${duration(cell.column * map.step_ns)} into the run`;
	}
	return el("div", el("h3", `Heat map: calls by duration, every ${duration(map.step_ns)}`), grid,
		el("div.axis", el("span", "start"), el("span", duration(columns * map.step_ns))));
}

// ---- Stacks ----

function stack(owner, field = "stack") {
	return el("div.stack", (owner[field] ?? []).map((name, i) =>
		el("div", name, el("span", owner[`${field}_locations`]?.[i]))));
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

// A long name is cut at its end, which must not leave only the template arguments of its class.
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
function table(title, items, allColumns, describe, summary = count(items.length)) {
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
		el("div.scroll", el("table", el("thead", el("tr", headers)), body)), footer), detail];
}

// ---- The flame graph ----

function callTree() {
	const root = {name: "all", weight: 0, children: new Map()};
	for (const line of folded.split("\n").filter(Boolean)) {
		const space = line.lastIndexOf(" "), weight = Number(line.slice(space + 1));
		let node = root;
		root.weight += weight;
		for (const name of line.slice(0, space).split(";")) {
			if (!node.children.has(name))
				node.children.set(name, {name, weight: 0, children: new Map(), parent: node});
			node = node.children.get(name);
			node.weight += weight;
		}
	}
	return root;
}

// Warm for code, green for the kernel's, and blue for what a thread waits in, named in brackets.
function frameColour(name) {
	const hash = [...name].reduce((h, letter) => (h * 31 + letter.codePointAt(0)) % 9973, 7);
	const [hue, saturation] = name.startsWith("[") ? [195, 88] : name.endsWith("_[k]") ? [95, 45] : [14, 88];
	return `hsl(${hue + hash % 32} ${saturation}% ${68 + hash % 9}%)`;
}

function flameGraph(subject, show) {
	const root = callTree(), graph = el("div.flame"), rowHeight = 20, narrowest = 0.1;
	let focus = root, wanted = "";

	function box(node, depth, left, width, spec) {
		const found = wanted && node.name.toLowerCase().includes(wanted);
		graph.append(el(spec, {
			title: `${node.name}\n${show(node.weight)}, ${percent(node.weight, root.weight)}`,
			style: `top: ${depth * rowHeight}px; left: ${left}%; width: ${width}%; ` +
				`background: ${found ? "#e599f7" : frameColour(node.name)}`,
			onclick: () => { focus = node; draw(); },
		}, width > 2 && node.name));
	}

	function draw() {
		const callers = [];
		for (let node = focus.parent; node; node = node.parent)
			callers.unshift(node);
		graph.replaceChildren();
		callers.forEach((node, depth) => box(node, depth, 0, 100, "div.outer"));
		const queue = [[focus, callers.length, 0]];
		for (const [node, depth, left] of queue) {
			let next = left;
			box(node, depth, left, 100 * node.weight / focus.weight, "div");
			for (const child of node.children.values()) {
				const width = 100 * child.weight / focus.weight;
				if (width >= narrowest)
					queue.push([child, depth + 1, next]);
				next += width;
			}
		}
		graph.style.height = `${(queue.at(-1)[1] + 1) * rowHeight}px`;
	}

	if (!root.weight)
		return null;
	draw();
	return el("section", heading("Flame graph", `${subject} · callers above · click to zoom`,
		searchBox("Highlight a name", text => { wanted = text; draw(); })), graph);
}

// ---- Each kind of report ----

function slowCall(call) {
	const args = call.args.map(arg => `${arg.name} = ${arg.value}`).join(", ");
	const time = call.start_unix_ns && new Date(call.start_unix_ns / 1e6).toISOString();
	return [el("b", duration(call.duration_ns)),
		el("span.faint", time && `${time.slice(11, -1)} UTC, `, thread(call.tid)),
		el("span.code.values", args && `(${args})`, call.retval !== null && ` returned ${call.retval}`)];
}

// As in the text report: a range where the error is over a tenth.
function total({total_ns, outer_ns = total_ns, error_ns = 0}) {
	if (error_ns <= total_ns / 10)
		return outer_ns ? duration(outer_ns) : "–";
	const error = total_ns ? error_ns * outer_ns / total_ns : error_ns;
	return `${duration(Math.max(outer_ns - error, 0))} to ${duration(outer_ns + error)}`;
}

function openCall(call) {
	return [el("b", (call.before_attach ? "over " : "") + duration(call.age_ns)),
		el("span.faint", thread(call.tid))];
}

function functionDetail(f) {
	return [
		el("h2.code", f.name),
		facts([["Object", f.object], ["Source", f.location], ["Engine", f.engine],
			["Calls", count(f.calls)], ["Never returned", f.abandoned && count(f.abandoned)],
			["Least", f.returns && duration(f.min_ns)],
			["Mean", f.returns && duration(f.total_ns / f.returns)],
			["Paused for", f.paused_ns && duration(f.paused_ns)],
			["Why not a jump", f.reason], ["Note", f.note]]),
		el("div.halves", histogram("Histogram", f.histogram), heatmap(f.heatmap)),
		stackList("Slowest calls", f.slowest, slowCall),
		stackList("Still in flight", f.in_flight, openCall),
		stackList("Cut short by the end of their process", f.cut_short ?? [], openCall),
	];
}

function functionState(f) {
	return [f.engine !== "jump" && f.engine, f.in_flight.length && `${f.in_flight.length} in flight`,
		(f.paused || f.paused_ns) && "paused"].filter(Boolean).join(", ");
}

function timeSections() {
	const functions = report.functions, unprobed = report.not_probed;
	const objects = new Set(functions.map(f => f.object));
	return [
		table("Functions", functions, [
			nameColumn("Function"), objects.size > 1 && wordsColumn("Object", f => f.object),
			countColumn("Calls", f => f.calls),
			{...timeColumn("Total", f => f.outer_ns ?? f.total_ns), draw: total},
			...["Self", "p50", "p90", "p99", "Max"].map(title =>
				timeColumn(title, f => f[`${title.toLowerCase()}_ns`])),
			sparkColumn(functions, f => f.histogram),
			functions.some(functionState) && wordsColumn("Note", functionState),
		], functionDetail, `${count(sum(functions, f => f.calls > 0))} of ${count(functions.length)} called`),
		flameGraph("self time; only slow calls have callers", duration),
		unprobed.length && table("Not probed", unprobed, [nameColumn("Function"),
			wordsColumn("Object", f => f.object), wordsColumn("Reason", f => f.reason ?? "")]),
	];
}

function blames(title, items) {
	const total = sum(items, blame => blame.wait_ns);
	return stackList(title, items, blame => [el("b", percent(blame.wait_ns, total)),
		el("span.faint", duration(blame.wait_ns)), el("span.code.preview", blame.stack.slice(0, 3).join(" < ") || "?")]);
}

function lockDetail(lock) {
	return [
		el("h2.code", lock.name),
		facts([["Kind", lock.kind], ["Address", lock.address], ["First used in", lock.first_used],
			["Contended", lock.acquisitions && percent(lock.contentions, Math.max(lock.acquisitions, lock.contentions))],
			["Failed attempts", lock.failures && count(lock.failures)],
			["Still waiting", lock.waiting_now], ["Held by", lock.held_by && thread(lock.held_by)]]),
		el("div.halves", blames("Waiting at", lock.waiters), blames("Held meanwhile at", lock.holders)),
		el("div.halves", histogram("Wait times", lock.wait_histogram),
			histogram("Hold times", lock.hold_histogram)),
	];
}

function deadlock({threads}) {
	return el("section.danger", el("h2", "Deadlock"), el("div.halves", threads.map(t => el("div",
		el("p", el("b", thread(t.tid)), t.holds.length && ` holds ${t.holds.join(", ")} and`,
			` waits for ${t.waits_for}`), stack(t)))));
}

function orderWarning(order) {
	return el("section.warning",
		el("h2", `${order.first} and ${order.second} are taken in both orders`),
		el("div.halves", el("div", el("h3", `${order.first}, then ${order.second}`), stack(order)),
			el("div", el("h3", `${order.second}, then ${order.first}`), stack(order, "reverse_stack"))));
}

function lockSections() {
	const {locks, conditions = [], deadlocks = [], order_warnings: orders = []} = report;
	return [
		deadlocks.map(deadlock),
		table("Locks", locks, [
			nameColumn("Lock"), wordsColumn("Kind", lock => lock.kind),
			{...countColumn("Acquired", lock => lock.acquisitions), show: n => n ? count(n) : "–"},
			countColumn("Contended", lock => lock.contentions),
			timeColumn("Wait", lock => lock.wait_ns),
			timeColumn("Longest wait", lock => lock.max_wait_ns ?? 0),
			timeColumn("Hold", lock => lock.hold_ns), sparkColumn(locks, lock => lock.wait_histogram),
		], lockDetail, `${count(sum(locks, lock => lock.contentions > 0))} of ${count(locks.length)} contended`),
		report.kind === "locks" && flameGraph("time spent waiting", duration),
		orders.slice(0, STACKS_SHOWN).map(orderWarning),
		conditions.length && table("Condition waits, which are not contention", conditions, [
			nameColumn("Condition"), countColumn("Waits", c => c.waits),
			timeColumn("Total", c => c.wait_ns), sparkColumn(conditions, c => c.wait_histogram)]),
	];
}

function profileSections() {
	const samples = sum(report.samples, sample => sample.count), shares = new Map();
	for (const sample of report.samples) {
		const names = sample.stack.length ? sample.stack : ["?"];
		for (const name of new Set(names)) {
			if (!shares.has(name))
				shares.set(name, {name, self: 0, total: 0});
			shares.get(name).total += sample.count;
		}
		shares.get(names[0]).self += sample.count;
	}
	const shareColumn = (title, value) => ({title, value, show: n => percent(n, samples)});
	return [
		flameGraph(report.wall ? "running and waiting" : "on CPU", n => `${count(n)} samples`),
		table("Functions", [...shares.values()].sort((a, b) => b.self - a.self || b.total - a.total), [
			nameColumn("Function"), shareColumn("Self", f => f.self),
			shareColumn("Total", f => f.total), countColumn("Samples", f => f.self)]),
	];
}

function header() {
	const runs = report.merged_runs ?? [report];
	const few = (all, list = [...new Set(all)]) =>
		list.slice(0, NAMES_SHOWN).join(", ") + (list.length > NAMES_SHOWN ? ", …" : "");
	const start = report.start_unix_ns && new Date(report.start_unix_ns / 1e6).toISOString();
	return el("header", el("div.brand", `sonde ${report.kind}`),
		el("h1", report.command || few(runs.map(run => run.command))),
		facts([["Runs merged", report.merged_runs?.length], ["Pid", few(report.pids)],
			["Host", few(runs.map(run => run.host))], ["Started", start && `${start.slice(0, 19).replace("T", " ")} UTC`],
			["Traced for", duration(report.duration_ns)], ["Exit status", report.exit_status?.toString()],
			["Samples", report.samples && count(sum(report.samples, sample => sample.count))],
			["Rate", report.hz && `${report.hz} Hz`],
			["Events filtered as uncontended", report.lock_events &&
				percent(report.lock_events - report.lock_events_recorded, report.lock_events)],
			["Overhead", report.overhead_percent &&
				percent(report.overhead_percent, 100).replace(/^\d/, "about $&")],
			["Times on traps", report.trap_error_ns && `± ${duration(report.trap_error_ns)}`],
			["Lost events", count(report.lost)]]),
		(report.notes ?? []).map(note => el("p.faint", note)));
}

function warnings() {
	return el("section.warning", [
		...report.losses.map(loss => `Lost ${count(loss.count)}: ${loss.reason}`),
		...(report.unmatched ?? []).map(pattern => `'${pattern}' never matched a function`),
		...report.warnings,
	].map(text => el("p", text)));
}

fill(document.querySelector("main"), [header(), warnings(), report.kind === "time" && timeSections(),
	report.locks && lockSections(), report.kind === "profile" && profileSections()]);
document.getElementById("plain").remove();
