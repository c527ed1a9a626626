// An inlined method with a loop of its own, and one that naps.
use std::hint::black_box;

struct Ledger {
    entries: Vec<u64>,
}

impl Ledger {
    #[inline(always)]
    fn post(&mut self, amount: u64) {
        for part in 0..amount % 5 {
            self.entries.push(black_box(part)); // @pushed
        }
        self.entries.push(amount);
    }
}

#[inline(always)]
fn nap() {
    std::thread::sleep(std::time::Duration::from_millis(2));
}

fn main() {
    let mut ledger = Ledger { entries: Vec::new() };

    for amount in 0..black_box(100) {
        ledger.post(amount);
    }
    for _ in 0..black_box(3) {
        nap();
    }
    assert_eq!(ledger.entries.len(), 300);
}
