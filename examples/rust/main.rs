//! Runs a kernel from Rust in both ways. docs/compile.md has the commands.

mod tilejit;

use tilejit::{Arg, Error};

const TILE: usize = 1024;

// From add.o, which `tilejit compile` made ahead of time.
extern "C" {
    fn add_launch_checked(
        gx: i32, gy: i32, gz: i32,
        a: *const f32, a_length: usize,
        b: *const f32, b_length: usize,
        out: *mut f32, out_length: usize,
        n: i32,
    ) -> i32;
}

/// Safe, because the kernel is told each slice's length and stays inside it.
fn add(a: &[f32], b: &[f32], out: &mut [f32]) -> Result<(), Error> {
    let n = i32::try_from(out.len()).map_err(|_| Error::Argument("too many elements".into()))?;
    let blocks = out.len().div_ceil(TILE) as i32;
    tilejit::check(unsafe {
        add_launch_checked(
            blocks, 1, 1, a.as_ptr(), a.len(), b.as_ptr(), b.len(), out.as_mut_ptr(), out.len(), n,
        )
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let a: Vec<f32> = (0..3000).map(|i| i as f32).collect();
    let b = vec![0.5; a.len()];
    let mut out = vec![0.0; a.len()];
    add(&a, &b, &mut out)?;
    println!("linked: out[2999] = {}", out[2999]);
    println!("a short slice: {}", add(&a[..100], &b, &mut out).unwrap_err());

    // cuTile Rust makes its bytecode at run time. Here it comes from a file, and text works too.
    let bytecode = std::fs::read(std::env::args().nth(1).ok_or("usage: main KERNEL")?)?;
    let args = &mut [Arg::input(&a), Arg::input(&a), Arg::output(&mut out), Arg::scalar(3000i32)];
    tilejit::launch(&bytecode, (3, 1, 1), args)?;
    println!("loaded: out[2999] = {}", out[2999]);

    let args = &mut [Arg::input(&a), Arg::input(&a), Arg::input(&out), Arg::scalar(3000i32)];
    println!("a shared output: {}", tilejit::launch(&bytecode, (3, 1, 1), args).unwrap_err());
    Ok(())
}
