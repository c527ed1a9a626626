// The sections of the HTML page for `sonde profile`, drawn with the helpers of ui/formats/html.js.

// Sums the samples by the key of their frames. A sample counts once, even under recursion.
function profileShares(keyOf) {
	const shares = new Map();
	for (const sample of report.samples) {
		const frames = framesOf(sample), seen = new Set();
		(frames.length ? frames : [{name: "?"}]).forEach((frame, depth) => {
			const key = keyOf(frame);
			if (key === null || seen.has(key))
				return;
			if (!shares.has(key))
				shares.set(key, {...frame, self: 0, total: 0});
			seen.add(key);
			shares.get(key).total += sample.count;
			shares.get(key).self += depth ? 0 : sample.count;
		});
	}
	return [...shares.values()].sort((a, b) => b.self - a.self || b.total - a.total);
}

// The lines of a file that have samples, with the text around them if the file was at hand.
function sourceListing(chosen, lines, samples) {
	const source = report.sources?.find(known => known.file === chosen.file);
	const texts = new Map((source?.lines ?? []).map(({line, text}) => [line, text]));
	const shares = new Map(lines.filter(line => line.file === chosen.file).map(line => [line.line, line]));
	const numbers = [...new Set([...texts.keys(), ...shares.keys()])].sort((a, b) => a - b);
	const peak = most([...shares.values()], line => line.self) || 1;
	const share = n => el("td", n && percent(n, samples));
	const rows = numbers.map((number, i) => {
		const {self = 0, total = 0, function: name} = shares.get(number) ?? {};
		const heat = self ? 8 + 32 * self / peak : 0;
		return el(i && numbers[i - 1] !== number - 1 && texts.size ? "tr.gap" : "tr",
			{ariaCurrent: number === chosen.line,
				style: `background: color-mix(in srgb, var(--heat) ${heat}%, transparent)`},
			share(self), share(total), el("td.faint", String(number)),
			texts.has(number) ? el("td.text", texts.get(number)) : el("td.text.faint", name));
	});
	const box = el("div.scroll.source", el("table",
		el("thead", el("tr", el("th", "Self"), el("th", "Total"), el("th", "Line"), el("th"))), el("tbody", rows)));
	queueMicrotask(() => {
		box.scrollTop = rows[numbers.indexOf(chosen.line)].offsetTop - box.clientHeight / 2;
	});
	return [el("h2.code", chosen.file), source?.problem && el("p.problem", `The file ${source.problem}.`), box];
}

function profileSections() {
	const samples = stacks.whole;
	const shareColumn = (title, value) => ({title, value, show: n => percent(n, samples)});
	const figures = [shareColumn("Self", f => f.self), shareColumn("Total", f => f.total),
		countColumn("Samples", f => f.self)];
	const lines = profileShares(({file, line}) => file && line ? `${file}:${line}` : null).map(line => {
		const place = `${baseName(line.file)}:${line.line} `;
		const name = line.name.startsWith(place) ? line.name.slice(place.length) : line.name;
		return {...line, name: place + name, function: name, isRenamed: name !== line.name};
	});
	return [
		flameGraph(report.wall ? "running and waiting" : "on CPU", n => `${count(n)} sample${n === 1 ? "" : "s"}`),
		!lines[0]?.isRenamed && // by --lines
			table("Functions", profileShares(frame => frame.name), [nameColumn("Function"), ...figures]),
		lines.length && table("Lines", lines, [nameColumn("Line"), ...figures],
			line => sourceListing(line, lines, samples)),
	];
}

if (report.kind === "profile")
	parts.push({kind: "profile", sections: profileSections,
		facts: [["Samples", count(stacks.whole)],
			["Rate", report.hz && `${report.hz} Hz`]]});
