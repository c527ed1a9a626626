// Leaks 100 vectors of 10,000 bytes, and drops as many.
use std::hint::black_box;

#[inline(never)]
fn forget_one() {
    std::mem::forget(black_box(vec![1u8; black_box(10_000)]));
}

#[inline(never)]
fn drop_one() {
    drop(black_box(vec![0u8; black_box(20_000)]));
}

fn main() {
    for _ in 0..100 {
        forget_one();
        drop_one();
    }
}
