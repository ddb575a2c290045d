//! The dice, and the order in which waiting tasks go on.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rand::{
    Rng, SeedableRng,
    distr::uniform::{SampleRange, SampleUniform},
    rngs::SmallRng,
};
use stablepipe_pipeline::ports::wall_clock;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};

use crate::{Run, Tally};

const MILLISECOND: Duration = Duration::from_millis(1);

pub struct Fate {
    seed: u64,
    is_traced: bool,
    is_calm: AtomicBool,
    state: Mutex<State>,
    queue_grew: Notify,
}

struct State {
    dice: SmallRng,
    /// Each seed stresses its own mix: it makes each kind of fault absent, usual or frequent.
    weights: BTreeMap<&'static str, f64>,
    queue: BTreeMap<(Instant, u64), Vec<oneshot::Sender<()>>>,
    tally: Tally,
    steps: u64,
    digest: DefaultHasher,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Fate {
    pub fn new(seed: u64, is_traced: bool) -> Arc<Self> {
        let state = State {
            dice: SmallRng::seed_from_u64(seed),
            weights: BTreeMap::new(),
            queue: BTreeMap::new(),
            tally: Tally::new(),
            steps: 0,
            digest: DefaultHasher::new(),
        };
        Arc::new(Self { seed, is_traced, is_calm: false.into(), state: Mutex::new(state), queue_grew: Notify::new() })
    }

    pub fn roll<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.state.lock().dice.random_range(range)
    }

    pub fn chance(&self, odds: f64) -> bool {
        self.state.lock().dice.random_bool(odds)
    }

    pub fn pick<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.roll(0..items.len())]
    }

    /// Up to this many seconds.
    pub fn span(&self, seconds: u64) -> Duration {
        Duration::from_millis(self.roll(0..seconds * 1000))
    }

    /// Whether this kind of fault happens now.
    pub fn strikes(&self, fault: &'static str, odds: f64) -> bool {
        let weigh = || [0.0, 1.0, 1.0, 4.0][hash((self.seed, fault)) as usize % 4];
        let weight = *self.state.lock().weights.entry(fault).or_insert_with(weigh);
        let does = !self.is_calm() && self.chance((odds * weight).min(0.8));
        if does {
            self.count(fault);
            self.trace(format_args!("{fault}"));
        }
        does
    }

    pub fn calm_down(&self) {
        self.is_calm.store(true, Relaxed);
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.load(Relaxed)
    }

    pub fn count(&self, name: &'static str) {
        *self.state.lock().tally.entry(name).or_default() += 1;
    }

    pub fn trace(&self, line: fmt::Arguments) {
        if self.is_traced {
            println!("{} {line}", wall_clock());
        }
    }

    /// A call through a port, a record read, or an act of the world.
    pub fn step(&self, what: impl Hash) {
        let mut state = self.state.lock();
        state.steps += 1;
        (wall_clock().0, what).hash(&mut state.digest);
    }

    pub fn summary(&self) -> Run {
        let state = self.state.lock();
        let tally = state.tally.clone().into_iter().chain([("steps", state.steps)]).collect();
        Run { tally, digest: state.digest.finish() }
    }

    /// Waits for `span` and a little more. Tokio wakes some tasks in random order, so the order here follows from
    /// `who` alone, and a task must come through here before it rolls the dice or touches what others can see.
    pub async fn sleep(&self, who: impl Hash, span: Duration) {
        let (key, (wake, woken)) = (hash((self.seed, wall_clock().0, who)), oneshot::channel());
        let due = Instant::now() + span + MILLISECOND * (1 + key as u32 % 40);
        self.state.lock().queue.entry((due, key)).or_default().push(wake);
        self.queue_grew.notify_one();
        woken.await.ok();
        self.step(key);
    }

    /// Lets one sleeper go at a time. The paused clock moves only when every task is idle.
    pub async fn schedule(self: Arc<Self>) -> anyhow::Error {
        let mut not_before = Instant::now();
        loop {
            let first = self.state.lock().queue.keys().next().map(|(due, _)| not_before.max(*due));
            match first {
                Some(due) if due <= Instant::now() => {
                    // Tasks whose own timers rang at this moment go first.
                    tokio::task::yield_now().await;
                    let (_, sleepers) = self.state.lock().queue.pop_first().expect("it was just seen");
                    sleepers.into_iter().for_each(|wake| _ = wake.send(()));
                    not_before = Instant::now() + MILLISECOND;
                }
                Some(due) => tokio::select! {
                    biased;
                    () = self.queue_grew.notified() => {}
                    () = sleep_until(due) => {}
                },
                None => self.queue_grew.notified().await,
            }
        }
    }
}
