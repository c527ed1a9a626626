// An async fn that is inlined in the loop that polls it, ten times.
use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

struct Yield(bool);

impl Future for Yield {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) { Poll::Ready(()) } else { Poll::Pending }
    }
}

struct Idle;

impl Wake for Idle {
    fn wake(self: Arc<Self>) {}
}

async fn fetch(rounds: u32) {
    for round in 0..rounds {
        Yield(false).await;
        println!("{round}");
    }
}

fn main() {
    let waker = Waker::from(Arc::new(Idle));
    let mut future = Box::pin(fetch(black_box(9)));
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {}
}
