//! Uses more of the driver than the example does. Its argument says which part.
use cutile::cuda_core::Stream;
use cutile::prelude::*;
use std::future::IntoFuture;
use std::sync::mpsc::channel;

#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn increment(x: &mut Tensor<f32, { [4] }>) {
        let old: Tile<f32, { [4] }> = load_tile_mut(x);
        x.store(old + broadcast_scalar(1.0f32, shape![4]));
    }

    #[cutile::entry()]
    unsafe fn poke(x: *mut f32, at: i32) {
        let start: PointerTile<*mut f32, { [] }> = pointer_to_tile(x);
        let place: PointerTile<*mut f32, { [] }> = start.offset(at);
        let one: Tile<f32, { [] }> = scalar_to_tile(1.0f32);
        store_ptr_tko(place, one, ordering::Weak, Some(scope::Device), None, None, Latency::<0>);
    }
}

fn graph(stream: &Arc<Stream>) -> Result<Vec<f32>, Error> {
    let mut x = api::zeros::<f32>(&[6]).sync_on(stream)?;
    let graph = CudaGraph::scope(stream, |scope| {
        scope.record(kernels::increment((&mut x).partition([4])))?;
        Ok(())
    })?;
    for _ in 0..3 {
        graph.launch().sync_on(stream)?;
    }
    Ok(x.to_host_vec().sync_on(stream)?)
}

/// A host function holds the stream up until the program lets it go.
fn gate(stream: &Arc<Stream>) -> Result<Vec<f32>, Error> {
    let (x, (open, gate)) = (api::zeros::<f32>(&[2]).sync_on(stream)?, channel());
    stream.launch_host_function(move || gate.recv().unwrap())?;
    unsafe { kernels::poke(x.device_pointer(), 1).grid((1, 1, 1)).async_on(stream)? };
    assert!(!stream.query()?);
    open.send(()).unwrap();
    Ok(x.to_host_vec().sync_on(stream)?)
}

fn main() -> Result<(), Error> {
    let stream = Context::new(0)?.new_stream()?;
    let values = match std::env::args().nth(1).unwrap().as_str() {
        "graph" => graph(&stream)?,
        "gate" => gate(&stream)?,
        "future" => {
            let x = api::ones::<f32>(&[6]).partition([4]);
            let work = kernels::increment(x).map(|(x,)| x.unpartition()).to_host_vec();
            futures::executor::block_on(work.into_future())?
        }
        "uniform" => api::rand::<f32, 1>([20_000], Some(7)).to_host_vec().sync_on(&stream)?,
        "normal" => api::randn(3.0f32, 2.0, [20_000], Some(7)).to_host_vec().sync_on(&stream)?,
        _ => {
            let x = api::zeros::<f32>(&[6]).sync_on(&stream)?;
            unsafe { kernels::poke(x.device_pointer(), 6) }.grid((1, 1, 1)).sync_on(&stream)?;
            vec![]
        }
    };
    println!("{values:?}");
    Ok(())
}
