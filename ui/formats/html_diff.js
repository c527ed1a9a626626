// Draws the comparison that html.c put in the page. Its figures come already worded, as in the text.

const isWorse = row => row.direction > 0;

function verdictOf(row) {
	return el(row.direction ? (isWorse(row) ? "b.worse" : "b.better") : "span.faint", row.verdict);
}

// Red grew and blue shrank, the deeper the more. What is the same is grey, however far it moved.
function changeColour(row) {
	if (!row.direction)
		return "#d3d7dd";
	return `hsl(${isWorse(row) ? 4 : 212} 90% ${86 - 22 * row.strength}%)`;
}

function differentialFlame(root) {
	let side = 1;
	const {graph, search, redraw} = flame(root, {weight: node => node.counts[side], colour: changeColour,
		describe: node => `${node.before} to ${node.after} (${node.change}): ${node.verdict}${node.remark}`});
	const buttons = ["Before", "After"].map((title, i) => el("button", {ariaPressed: i === side, onclick() {
		side = i;
		buttons.forEach((button, j) => { button.ariaPressed = j === side; });
		redraw();
	}}, title));
	const key = (direction, text) => el("span", el("i", {style: `background: ${changeColour({direction, strength: 0.7})}`}), text);
	return el("section", heading("Differential flame graph", "callers above · click to zoom", search),
		el("div.legend", el("span", "Widths of ", buttons), key(1, "grew"), key(-1, "shrank"),
			key(0, "the same, or within the sampling error")), graph);
}

// The nodes come in the order of an outline, each with its depth. Returns the root, if there is one.
function linkTree(nodes) {
	const path = [];
	for (const node of nodes) {
		Object.assign(node, {parent: path[node.depth - 1], children: []});
		node.parent?.children.push(node);
		path[node.depth] = node;
	}
	return nodes[0];
}

function drawDiff() {
	const [diff] = dataOf("diff"), root = linkTree(diff.tree);
	const worded = (title, key, order) => ({title, value: order, draw: row => row[key]});
	const objects = new Set(diff.rows.map(row => row.object));
	fill(document.querySelector("main"), [
		el("header", el("div.brand", `sonde diff of ${diff.of}`), el("h1", diff.command),
			el("p", el("b", diff.summary)), diff.sides.map(text => el("p", text)),
			diff.notes.map(text => el("p.faint", text))),
		el("section.warning", diff.warnings.map(text => el("p", text))),
		root?.children.length && [differentialFlame(root),
			diff.shows_tree && outline(root, node => node.weight, [["Before", node => node.before],
				["After", node => node.after], ["Change", node => node.change], ["Verdict", verdictOf]])],
		table("Changes", diff.rows, [nameColumn(diff.row_title),
			objects.size > 1 && wordsColumn("Object", row => row.object),
			worded("Before", "before", row => row.figures[0]), worded("After", "after", row => row.figures[1]),
			worded("Change", "change", row => row.change_percent),
			{title: "Verdict", style: ".words", value: row => row.verdict,
				draw: row => el("div.words", verdictOf(row), el("span.faint", row.remark))},
			diff.count_title && {title: diff.count_title, value: row => row.counts[1],
				draw: row => row.counts.map(count).join(" to ")}]),
	]);
	document.querySelector(".plain").remove();
}
