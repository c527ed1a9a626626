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
		stackList("Slowest calls", f.slowest, slowCall),
		stackList("Still in flight", f.in_flight, openCall),
		stackList("Cut short by the end of their process", f.cut_short ?? [], openCall),
	];
}

function functionState(f) {
	return [f.engine !== "jump" && f.engine, f.inlined && "inlined",
		f.approximate && "count may be wrong", f.untimed && f.returns && `${count(f.returns)} timed`,
		f.in_flight.length && `${f.in_flight.length} in flight`,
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

if (report.kind === "time")
	parts.push({kind: "time", sections: timeSections,
		caveats: [["Times on traps", report.trap_error_ns && `± ${duration(report.trap_error_ns)}`]]});
