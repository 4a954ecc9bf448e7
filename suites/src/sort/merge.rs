//! The host's side of the merge sort in `sort.cl`.

use gpufarm_kernels::{
    Buffer, Device, DeviceKind, Error, Grid, Kernel, Program, Result, Stream, Target,
    WINDOW_ALIGNMENT, args, sources,
};

use super::types::{Element, Scalar, Types};

/// Beyond this, indices would not fit the kernels' 32 bits.
const MAX_ITEMS: usize = 1 << 30;
/// The most local memory that every vendor lets a kernel declare.
const MAX_LOCAL_BYTES: usize = 48 << 10;
/// A merge needs two spare work-items. Eight keep the tiles aligned in memory.
const SPARE_THREADS: usize = 8;
const PARTITION_GROUP: usize = 64;
const WAYS_LOG2: usize = 2;

/// A work-item's loops are unrolled, and compiling them takes time in the square of their length.
/// Only u32 is known to be safe with the long ones: given 17 pairs of u16 and i32, the OpenCL
/// compiler of NVIDIA's driver 580 never finishes.
#[derive(Clone, Copy)]
pub enum Tuning {
    QuickToCompile,
    QuickToRun,
}

/// How a tile is shared out within a group.
#[derive(Clone, Copy)]
struct Shape {
    threads: usize,
    items: usize,
    item_alignment: usize,
}

impl Shape {
    fn new(types: Types, tuning: Tuning, target: &Target) -> Self {
        let widest = types.key.bytes().max(types.value_bytes());
        let item_bytes = if types.value.is_some() { 2 * widest } else { widest };
        let (threads, items) = match (target.kind, tuning) {
            (DeviceKind::Cpu, _) => (64, 5),
            (DeviceKind::Gpu, Tuning::QuickToCompile) => (256, 5),
            (DeviceKind::Gpu, Tuning::QuickToRun) => (256, 31),
        };
        let threads = threads.min(1 << target.largest_group.ilog2());
        let fit = target.local_memory_bytes.min(MAX_LOCAL_BYTES) / (threads * item_bytes);
        Self { threads, items: (fit.clamp(1, items) - 1) | 1, item_alignment: item_bytes.min(16) }
    }

    fn tile(self) -> usize {
        (self.threads - SPARE_THREADS) * self.items
    }
}

/// Keys, and the values that go with them. A sort of keys alone never touches `values`.
#[derive(Clone, Copy)]
pub struct Arrays<'a> {
    pub keys: &'a Buffer,
    pub values: &'a Buffer,
}

/// A stable, device-wide merge sort.
pub struct MergeSort {
    types: Types,
    shape: Shape,
    stream: Stream,
    sort_tiles: Kernel,
    partition: Kernel,
    merge: Kernel,
}

impl MergeSort {
    pub fn program(types: Types, tuning: Tuning, target: &Target) -> Program {
        let shape = Shape::new(types, tuning, target);
        let (key_scalar, decode) = types.key.scalar.on_device();
        let value = types.value.unwrap_or(Element { scalar: Scalar::U8, lanes: 0 });
        Program::new(sources::SORT)
            .define("KEY_SCALAR", key_scalar)
            .define("KEY_LANES", types.key.lanes)
            .define("DECODE", decode)
            .define("DESCENDING", u8::from(types.descending))
            .define("VALUE_SCALAR", value.scalar.on_device().0)
            .define("VALUE_LANES", value.lanes)
            .define("ITEM_ALIGNMENT", shape.item_alignment)
            .define("THREADS", shape.threads)
            .define("ITEMS", shape.items)
            .define("TILE", shape.tile())
    }

    pub fn new(device: &Device, types: Types, tuning: Tuning) -> Result<Self> {
        let program = Self::program(types, tuning, device.target());
        Ok(Self {
            types,
            shape: Shape::new(types, tuning, device.target()),
            stream: device.stream().clone(),
            sort_tiles: device.kernel(&program, "sort_tiles")?,
            partition: device.kernel(&program, "partition")?,
            merge: device.kernel(&program, "merge")?,
        })
    }

    /// The temporary storage that sorting `count` items needs. It is never zero.
    pub fn temporary_bytes(&self, count: usize) -> usize {
        self.temporary_parts(count).iter().sum()
    }

    /// The sizes of a second array of keys, one of values, and the tiles' splits.
    fn temporary_parts(&self, count: usize) -> [usize; 3] {
        let splits = (count.div_ceil(self.shape.tile()) << WAYS_LOG2) * size_of::<u32>();
        [count * self.types.key.bytes(), count * self.types.value_bytes(), splits]
            .map(|bytes| bytes.max(1).next_multiple_of(WINDOW_ALIGNMENT))
    }

    /// Queues the sort of `count` items. `to` may be the same arrays as `from`.
    pub fn sort(
        &self,
        temporary: &Buffer,
        from: Arrays<'_>,
        to: Arrays<'_>,
        count: usize,
    ) -> Result<()> {
        if count > MAX_ITEMS {
            return Err(Error::Misuse(format!("{count} items are too many to sort")));
        }
        if count == 0 {
            return Ok(());
        }
        let [keys, values, splits] = self.temporary_parts(count);
        let splits = temporary.window(keys + values..keys + values + splits)?;
        let (keys, values) = (temporary.window(0..keys)?, temporary.window(keys..keys + values)?);
        let spare = Arrays { keys: &keys, values: &values };

        let tiles = count.div_ceil(self.shape.tile());
        let (each_tile, count) = (Grid::groups(tiles, self.shape.threads), count as u32);
        let passes = (0..tiles.next_power_of_two().ilog2()).step_by(WAYS_LOG2);
        // Each pass changes sides, and the last must end in `to`.
        let (mut sorted, mut free) = if passes.len() % 2 == 0 { (to, spare) } else { (spare, to) };

        let args = args![from.keys, from.values, sorted.keys, sorted.values, count];
        self.stream.launch(&self.sort_tiles, each_tile, args)?;
        for run_log2 in passes {
            let args = args![sorted.keys, &splits, count, run_log2];
            self.stream.launch(&self.partition, Grid::covering(tiles, PARTITION_GROUP), args)?;
            let args =
                args![sorted.keys, sorted.values, free.keys, free.values, &splits, count, run_log2];
            self.stream.launch(&self.merge, each_tile, args)?;
            (sorted, free) = (free, sorted);
        }
        Ok(())
    }
}
