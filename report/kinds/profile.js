// The sections of the HTML page for `sonde profile`, drawn with the helpers of ui/formats/html.js.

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

if (report.kind === "profile")
	parts.push({kind: "profile", sections: profileSections,
		facts: [["Samples", count(sum(report.samples, sample => sample.count))],
			["Rate", report.hz && `${report.hz} Hz`]]});
