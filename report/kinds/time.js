// The sections of the HTML page for `sonde time`, drawn with the helpers of ui/formats/html.js.

const HEATMAP_COLUMNS = 64;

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

const WHY_PARTS = {cpu_ns: "running", runnable_ns: "waiting for a processor", blocked_ns: "blocked",
	unseen_ns: "unseen"};

const whyTotal = why => sum(Object.keys(WHY_PARTS), part => why[part]);

function whyCause(cause, total) {
	const ns = cause.wait_ns ?? cause.cpu_ns;
	return el("details", el("summary", el("b", percent(ns, total)), el("span.faint", duration(ns)),
		el("span.code", cause.text ?? "running"),
		cause.under && el("span.faint", `under ${cause.under}`)), stack(cause));
}

// The split of some slow calls' time, and its largest causes.
function whyDetail(why, shown) {
	const total = whyTotal(why), size = cause => cause.wait_ns ?? cause.cpu_ns;
	const causes = [...why.waits, ...why.running].sort((a, b) => size(b) - size(a));
	return el("div.why", el("p", why.summary),
		el("div.histogram", Object.entries(WHY_PARTS).map(([part, name]) => [
			el("span.faint", name),
			el("div.bar", {style: `width: ${total ? 100 * why[part] / total : 0}%`}),
			el("span", duration(why[part])), el("span.faint", percent(why[part], total))])),
		causes.slice(0, shown).map(cause => whyCause(cause, total)));
}

function slowCalls(calls) {
	const list = stackList("Slowest calls", calls, slowCall);
	if (list)
		list.querySelectorAll("details").forEach((node, i) =>
			calls[i].why && node.append(whyDetail(calls[i].why, 5)));
	return list;
}

function slowCall(call) {
	const args = call.args.map(arg => `${arg.name} = ${arg.value}`).join(", ");
	const time = call.start_unix_ns && new Date(call.start_unix_ns / 1e6).toISOString();
	return [el("b", duration(call.duration_ns)),
		el("span.faint", time && `${time.slice(11, -1)} UTC, `, thread(call.tid)),
		el("span.code.values", args && `(${args})`, call.retval !== null && ` returned ${call.retval}`)];
}

// As in the text report, the total is shown as a range if its error is over a tenth of it.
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
		f.why && el("div", el("h3", "Why it was slow, in ",
			f.why.calls === 1 ? "1 call" : f.why.calls ? `${count(f.why.calls)} calls` : "calls",
			` of ${duration(whyTotal(f.why))} in all`),
			whyDetail(f.why, STACKS_SHOWN)),
		slowCalls(f.slowest),
		stackList("Still in flight", f.in_flight, openCall),
		stackList("Cut short by the end of their process", f.cut_short ?? [], openCall),
	];
}

function functionState(f) {
	return [f.engine !== "jump" && f.engine !== "kernel" && f.engine, f.inlined && "inlined",
		f.approximate ? "count may be wrong" : f.at_least && "count is a lower bound",
		f.untimed && f.returns && `${count(f.returns)} timed`,
		f.in_flight.length && `${f.in_flight.length} in flight`,
		(f.paused || f.paused_ns) && "paused"].filter(Boolean).join(", ");
}

// As in the text report, an uncalled function has a row only if it was asked for by name, or was paused.
const hasRow = f => f.calls || f.returns || f.in_flight.length || !f.from_glob || f.paused_ns;

// One line, which opens on the names.
function uncalledLine(uncalled, which) {
	const names = el("div.scroll.stack"), one = uncalled.length === 1;
	return el("details", {ontoggle: () => fill(names, [[...new Set(uncalled.map(f => f.name))].join(", ")])},
		el("summary.faint", `${count(uncalled.length)} ${which} function${one ? " was" : "s were"} not called`), names);
}

function timeSections() {
	const functions = report.functions.filter(hasRow), unprobed = report.not_probed;
	const uncalled = report.functions.filter(f => !hasRow(f));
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
		], functionDetail, `${count(sum(functions, f => f.calls > 0))} of ${count(report.functions.length)} called`,
			uncalled.length && uncalledLine(uncalled, functions.length ? "other" : "probed")),
		flameGraph("self time; only slow calls have callers", duration),
		unprobed.length && table("Not probed", unprobed, [nameColumn("Function"),
			wordsColumn("Object", f => f.object), wordsColumn("Reason", f => f.reason ?? "")]),
	];
}

if (report.kind === "time")
	parts.push({kind: "time", sections: timeSections,
		caveats: [["Times on traps", report.trap_error_ns && `± ${duration(report.trap_error_ns)}`]]});
