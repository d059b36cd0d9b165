//! For rust_matmul.py: a launch for each line of input. The line `sum` asks for a checksum.
use cutile::prelude::*;

#[allow(dead_code)]
#[path = "../../../examples/cutile_rust/src/tiles.rs"]
mod tiles;

fn main() -> Result<(), Error> {
    let n: usize = std::env::args().nth(1).unwrap().parse().unwrap();
    let stream = Context::new(0)?.new_stream()?;
    let matrix = |period: usize| {
        let values = (0..n * n).map(|index| (index % period) as f32 - 3.0).collect();
        api::copy_host_vec_to_device(&Arc::new(values)).sync_on(&stream)?.reshape(&[n, n])
    };
    let (a, b, mut out) = (matrix(7)?, matrix(11)?, matrix(1)?);
    for line in std::io::stdin().lines() {
        tiles::kernels::matmul((&mut out).partition([128, 128]), &a, &b)
            .generics(["128", "128", "32"].map(String::from).to_vec())
            .sync_on(&stream)?;
        if line.unwrap() == "sum" {
            let values = out.dup().to_host_vec().sync_on(&stream)?;
            let terms = values.iter().enumerate().map(|(at, x)| (at % 13) as i64 * *x as i64);
            print!("{}", terms.sum::<i64>());
        }
        println!();
    }
    Ok(())
}
