// The sections of the HTML page for `sonde locks`, drawn with the helpers of ui/formats/html.js.

function blames(title, items) {
	const total = sum(items, blame => blame.wait_ns);
	return stackList(title, items, blame => [el("b", percent(blame.wait_ns, total)),
		el("span.faint", duration(blame.wait_ns)), el("span.code.preview", framesOf(blame).slice(0, 3).map(frame => frame.name).join(" < ") || "?")]);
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

if (report.locks)
	parts.push({kind: "locks", sections: lockSections,
		facts: [["Events filtered as uncontended", report.lock_events &&
			percent(report.lock_events - report.lock_events_recorded, report.lock_events)]]});
