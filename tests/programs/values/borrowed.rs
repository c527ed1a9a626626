// Each function sleeps, so that its call is slow.
use std::hint::black_box;

pub struct Order {
    id: u32,
    item: String,
}

fn nap() {
    std::thread::sleep(std::time::Duration::from_millis(2));
}

#[inline(never)]
fn with_strings(label: &str, owned: String, lent: &String, count: u32) -> usize {
    nap();
    black_box((label, &owned, lent, count)).0.len()
}

#[inline(never)]
fn with_struct(order: &Order, sizes: &[u16], maybe: Option<u64>, last: u8) -> u32 {
    nap();
    black_box((order, sizes, maybe, last)).0.id + order.item.len() as u32
}

fn main() {
    let text = String::from("kettle and more");
    let order = Order { id: 7, item: "anvil".into() };
    black_box(with_strings(black_box(&text[..6]), black_box("owned".into()), black_box(&text),
                           black_box(41)));
    black_box(with_struct(black_box(&order), black_box(&[1, 2, 3]), black_box(Some(5)),
                          black_box(9)));
}
