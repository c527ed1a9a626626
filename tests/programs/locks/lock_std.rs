// Threads queue for Rust's Mutex and RwLock, while others are idle. It prints how long they took.
use std::sync::{mpsc, Barrier, Condvar, Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

static COUNTER: Mutex<u64> = Mutex::new(0);
static TABLE: RwLock<u64> = RwLock::new(0);
static NEWS: (Mutex<u32>, Condvar) = (Mutex::new(0), Condvar::new());

fn pause(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

/// Takes a lock ten times, and returns the time that it waited.
fn queue<Guard>(take: impl Fn() -> Guard) -> Duration {
    (0..10).map(|_| {
        let asked = Instant::now();
        let guard = take();
        let waited = asked.elapsed();
        pause(5);
        drop(guard);
        pause(1);
        waited
    }).sum()
}

#[inline(never)]
fn count() -> Duration {
    queue(|| COUNTER.lock().unwrap()) + Duration::from_nanos(1)
}

#[inline(never)]
fn update() -> Duration {
    queue(|| TABLE.write().unwrap()) + Duration::from_nanos(1)
}

#[inline(never)]
fn consult() -> Duration {
    queue(|| TABLE.read().unwrap()) + Duration::from_nanos(1)
}

fn run(bodies: [fn() -> Duration; 3]) -> u128 {
    bodies.map(thread::spawn).into_iter().map(|thread| thread.join().unwrap().as_nanos()).sum()
}

fn main() {
    let (sender, receiver) = mpsc::channel::<()>();
    let barrier = Barrier::new(2);

    thread::scope(|scope| {
        let parked = scope.spawn(thread::park);
        scope.spawn(move || receiver.recv());
        scope.spawn(|| barrier.wait());
        scope.spawn(|| drop(NEWS.1.wait_while(NEWS.0.lock().unwrap(), |news| *news < 4)));
        println!("mutex {}", run([count, count, count]));
        println!("rwlock {}", run([update, update, consult]));
        for _ in 0..4 {
            *NEWS.0.lock().unwrap() += 1;
            NEWS.1.notify_one();
            pause(10);
        }
        parked.thread().unpark();
        sender.send(()).unwrap();
        barrier.wait();
    });
}
