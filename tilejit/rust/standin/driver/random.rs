//! cuRAND's host interface. A seed always gives the same numbers, but not those that a GPU gives.

use crate::streams::{new_handle, submit};
use crate::{give, lock, memory, Outcome, Status};
use std::collections::BTreeMap;
use std::sync::Mutex;

const NOT_INITIALIZED: Status = 101;
const OUT_OF_RANGE: Status = 104;
const LENGTH_NOT_MULTIPLE: Status = 105;

#[derive(Clone, Copy, Default)]
struct Generator {
    seed: u64,
    drawn: u64,
    stream: usize,
}

static GENERATORS: Mutex<BTreeMap<usize, Generator>> = Mutex::new(BTreeMap::new());

/// SplitMix64's finaliser.
fn mixed(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D049BB133111EB);
    bits ^ bits >> 31
}

impl Generator {
    /// In (0, 1], as cuRAND's are.
    fn uniform(&mut self) -> f64 {
        self.drawn += 1;
        let state = mixed(self.seed).wrapping_add(self.drawn.wrapping_mul(0x9E3779B97F4A7C15));
        ((mixed(state) >> 11) + 1) as f64 / (1u64 << 53) as f64
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

fn change<T>(handle: usize, act: impl FnOnce(&mut Generator) -> T) -> Outcome<T> {
    lock(&GENERATORS).get_mut(&handle).map(act).ok_or(NOT_INITIALIZED)
}

unsafe fn generate<T>(
    handle: usize,
    target: usize,
    count: usize,
    draw: impl Fn(&mut Generator) -> T + Send + Sync + 'static,
) -> Outcome {
    memory::check(target, count.saturating_mul(size_of::<T>())).or(Err(OUT_OF_RANGE))?;
    let start = change(handle, |generator| {
        let start = *generator;
        generator.drawn += 2 * count as u64; // the most that it can draw
        start
    })?;
    submit(start.stream, move || {
        let mut generator = start;
        (0..count).for_each(|place| (target as *mut T).add(place).write(draw(&mut generator)));
        Ok(())
    })
}

fn in_pairs(count: usize) -> Outcome<usize> {
    (count % 2 == 0).then_some(count).ok_or(LENGTH_NOT_MULTIPLE)
}

export! {
    fn curandCreateGenerator(handle: *mut usize) {
        give(handle, new_handle())?;
        lock(&GENERATORS).insert(*handle, Generator::default());
    }
    fn curandDestroyGenerator(handle: usize) {
        lock(&GENERATORS).remove(&handle).ok_or(NOT_INITIALIZED)?
    }
    fn curandSetStream(handle: usize, stream: usize) { change(handle, |g| g.stream = stream)? }
    fn curandSetPseudoRandomGeneratorSeed(handle: usize, seed: u64) {
        change(handle, |g| (g.seed, g.drawn) = (seed, 0))?
    }
    fn curandGenerateUniform(handle: usize, target: usize, count: usize) {
        generate(handle, target, count, |g| g.uniform() as f32)?
    }
    fn curandGenerateUniformDouble(handle: usize, target: usize, count: usize) {
        generate(handle, target, count, Generator::uniform)?
    }
    fn curandGenerateNormal(handle: usize, target: usize, count: usize, mean: f32, spread: f32) {
        generate(handle, target, in_pairs(count)?, move |g| mean + spread * g.normal() as f32)?
    }
    fn curandGenerateNormalDouble(handle: usize, target: usize, count: usize, mean: f64, spread: f64) {
        generate(handle, target, in_pairs(count)?, move |g| mean + spread * g.normal())?
    }
}
