// Leaks 100 vectors of 10,000 bytes, and drops as many. It also leaks a long name.
use std::hint::black_box;

#[inline(never)]
fn forget_one() {
    std::mem::forget(black_box(vec![1u8; black_box(10_000)]));
}

#[inline(never)]
fn drop_one() {
    drop(black_box(vec![0u8; black_box(20_000)]));
}

struct Names;

impl Iterator for Names {
    type Item = String;

    #[inline(never)]
    fn next(&mut self) -> Option<String> {
        Some(format!("{:>5000}", black_box(1)))
    }
}

fn main() {
    std::mem::forget(black_box(Names.take(1).collect::<Vec<_>>()));
    for _ in 0..100 {
        forget_one();
        drop_one();
    }
}
