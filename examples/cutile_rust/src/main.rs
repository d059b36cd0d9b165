//! An ordinary cuTile Rust program. With no GPU: tilejit exec cargo run
use cutile::cuda_core::Stream;
use cutile::prelude::*;

mod tiles;
use tiles::kernels;

/// Small whole numbers, so that sums of them are exact.
fn numbers(count: usize, period: usize) -> Vec<f32> {
    (0..count).map(|index| (index % period) as f32 - 3.0).collect()
}

fn upload(values: &[f32], shape: &[usize], stream: &Arc<Stream>) -> Result<Tensor<f32>, Error> {
    api::copy_host_vec_to_device(&Arc::new(values.to_vec())).sync_on(stream)?.reshape(shape)
}

fn add(stream: &Arc<Stream>) -> Result<(), Error> {
    let (a, b) = (numbers(1000, 7), numbers(1000, 11));
    let mut out = api::zeros::<f32>(&[1000]).sync_on(stream)?;
    let inputs = (upload(&a, &[1000], stream)?, upload(&b, &[1000], stream)?);
    kernels::add((&mut out).partition([128]), &inputs.0, &inputs.1).sync_on(stream)?;
    let expected: Vec<f32> = a.iter().zip(&b).map(|(a, b)| a + b).collect();
    assert_eq!(out.to_host_vec().sync_on(stream)?, expected);
    println!("add: right");
    Ok(())
}

fn softmax(stream: &Arc<Stream>) -> Result<(), Error> {
    let x = numbers(32 * 64, 13);
    let mut out = api::zeros::<f32>(&[32, 64]).sync_on(stream)?;
    let input = upload(&x, &[32, 64], stream)?;
    kernels::softmax((&mut out).partition([4, 64]), &input).sync_on(stream)?;
    for (row, found) in x.chunks(64).zip(out.to_host_vec().sync_on(stream)?.chunks(64)) {
        let total: f64 = row.iter().map(|x| (*x as f64).exp()).sum();
        for (x, found) in row.iter().zip(found) {
            assert!((*found as f64 * total / (*x as f64).exp() - 1.0).abs() < 1e-5);
        }
    }
    println!("softmax: right");
    Ok(())
}

fn matmul(stream: &Arc<Stream>) -> Result<(), Error> {
    let (m, k, n) = (200, 100, 150);
    let (a, b) = (numbers(m * k, 7), numbers(k * n, 11));
    let mut out = api::zeros::<f32>(&[m, n]).sync_on(stream)?;
    let inputs = (upload(&a, &[m, k], stream)?, upload(&b, &[k, n], stream)?);
    kernels::matmul((&mut out).partition([64, 64]), &inputs.0, &inputs.1)
        .generics(["64", "64", "32"].map(String::from).to_vec())
        .sync_on(stream)?;
    let element = |at: usize| (0..k).map(|step| a[at / n * k + step] * b[step * n + at % n]).sum();
    let expected: Vec<f32> = (0..m * n).map(element).collect();
    assert_eq!(out.to_host_vec().sync_on(stream)?, expected);
    println!("matmul: right");
    Ok(())
}

fn main() -> Result<(), Error> {
    let stream = Context::new(0)?.new_stream()?;
    add(&stream)?;
    softmax(&stream)?;
    matmul(&stream)
}
