// Call trees, drawn as a flame graph and as an outline, with the helpers of html.js.

const OPEN_SHARE = 0.1; // an outline starts with the calls open that have this much of the tree
const INDENT_MOST = 60;

// A node has a name, a depth, a parent and its children, the heaviest first.
function treeOfFolded(folded) {
	const nodes = [{name: "all", depth: 0, total: 0, children: new Map()}];
	for (const line of folded.split("\n").filter(Boolean)) {
		const space = line.lastIndexOf(" "), weight = Number(line.slice(space + 1));
		let node = nodes[0];
		node.total += weight;
		for (const name of line.slice(0, space).split(";")) {
			if (!node.children.has(name)) {
				nodes.push({name, depth: node.depth + 1, total: 0, children: new Map(), parent: node});
				node.children.set(name, nodes.at(-1));
			}
			node = node.children.get(name);
			node.total += weight;
		}
	}
	for (const node of nodes)
		node.children = [...node.children.values()].sort((a, b) => b.total - a.total);
	return nodes[0];
}

// Warm for code, green for the kernel's, and blue for what a thread waits in, named in brackets.
function frameColour({name}) {
	const hash = [...name].reduce((h, letter) => (h * 31 + letter.codePointAt(0)) % 9973, 7);
	const [hue, saturation] = name.startsWith("[") ? [195, 88] : name.endsWith("_[k]") ? [95, 45] : [14, 88];
	return `hsl(${hue + hash % 32} ${saturation}% ${68 + hash % 9}%)`;
}

// `look` has a node's weight(), colour() and describe(). Call redraw() when the weights change.
function flame(root, look) {
	const graph = el("div.flame"), rowHeight = 20, narrowest = 0.1;
	let focus = root, wanted = "";

	function box(node, left, width, spec) {
		const found = wanted && node.name.toLowerCase().includes(wanted);
		graph.append(el(spec, {
			title: `${printable(node.name)}\n${look.describe(node)}`,
			style: `top: ${node.depth * rowHeight}px; left: ${left}%; width: ${width}%; ` +
				`background: ${found ? "#e599f7" : look.colour(node)}`,
			onclick: () => { focus = node; redraw(); },
		}, width > 2 && node.name));
	}

	function redraw() {
		while (focus.parent && !look.weight(focus))
			focus = focus.parent;
		const widthOf = node => 100 * look.weight(node) / look.weight(focus) || 0;
		const queue = [[focus, 0]];
		graph.replaceChildren();
		for (let node = focus.parent; node; node = node.parent)
			box(node, 0, 100, "div.outer");
		for (const [node, left] of queue) {
			let next = left;
			box(node, left, widthOf(node), "div");
			for (const child of node.children) {
				if (widthOf(child) >= narrowest)
					queue.push([child, next]);
				next += widthOf(child);
			}
		}
		graph.style.height = `${(queue.at(-1)[0].depth + 1) * rowHeight}px`;
	}

	redraw();
	return {graph: el("div.scroll.tall", graph), redraw, search: searchBox("Highlight a name", text => { wanted = text; redraw(); })};
}

// A table whose rows open and close. Each of `columns` is a title and a function of a node.
function outline(root, weight, columns) {
	const body = el("tbody");
	const isOpen = node => node.isOpen ?? weight(node) >= OPEN_SHARE * weight(root);

	function row(node) {
		const toggle = () => {
			const place = node.element.sectionRowIndex;
			node.isOpen = !isOpen(node);
			draw();
			body.children[place].focus();
		};
		const indent = `padding-left: ${8 + 12 * ((node.depth - 1) % INDENT_MOST)}px`;
		node.element = el("tr", {title: printable(node.name)}, columns.map(([, cell]) => el("td", cell(node))),
			el("td.call", {style: indent}, el("i", node.children.length && (isOpen(node) ? "▾" : "▸")), node.name));
		return !node.children.length ? node.element : Object.assign(node.element, {tabIndex: 0,
			ariaExpanded: isOpen(node), onclick: toggle, onkeydown: event => event.key === "Enter" && toggle()});
	}

	function draw() {
		const rows = [], pending = root.children.slice().reverse();
		while (pending.length) {
			const node = pending.pop();
			rows.push(row(node));
			for (let i = isOpen(node) ? node.children.length : 0; i--;)
				pending.push(node.children[i]);
		}
		fill(body, rows);
	}

	draw();
	return el("section", heading("Call tree", "callers above · click to open or close"),
		el("div.scroll.tall", el("table",
			el("thead", el("tr", columns.map(([title]) => el("th", title)), el("th.words", "Function"))), body)));
}

// The flame graph of the report in hand and, after --tree, its outline. show() words an amount.
function flameGraph(subject, show) {
	const {folded, whole, shows_tree} = stacks, root = treeOfFolded(folded);
	const inCallees = node => sum(node.children, child => child.total), weight = node => node.total;
	if (!root.total)
		return null;
	const {graph, search} = flame(root, {weight, colour: frameColour,
		describe: node => `${show(node.total)}, ${percent(node.total, whole)}`});
	return [el("section", heading("Flame graph", `${subject} · callers above · click to zoom`, search), graph),
		shows_tree && outline(root, weight, [["Total", node => percent(node.total, whole)],
			["Self", node => percent(node.total - inCallees(node), whole)], ["", node => show(node.total)]])];
}
