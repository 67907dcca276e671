//! Tensor types and extents.

use candle_core::quantized::GgmlDType;
use std::fmt;

/// One of ggml's storage types. Values come in blocks, which never span rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorType {
    pub id: u32,
    pub name: &'static str,
    pub block_values: usize,
    pub block_bytes: usize,
    pub(super) codec: Codec,
}

/// What turns a type's bytes into floats, and back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Candle(GgmlDType),
    Iq4,
    LowBit,
    /// bench cannot decode the type; only other engines can.
    None,
}

pub(super) const RUN_VALUES: usize = 32;

/// 32 neighbouring weights of a type that candle lacks: a scale, and the levels that it multiplies.
pub(super) type Run = (f32, [i8; RUN_VALUES]);

/// Declares a constant for each type that the built-in engine runs, and the lists `LOADABLE` and
/// `ALL`.
macro_rules! tensor_types {
    (
        loadable { $($name:ident = $id:literal, $values:literal in $bytes:literal, $codec:expr;)* }
        others { $($other:ident = $other_id:literal, $other_values:literal in $other_bytes:literal;)* }
    ) => {
        impl TensorType {
            $(pub const $name: Self = Self::new($id, stringify!($name), $values, $bytes, $codec);)*

            /// The types that every path of the built-in engine has kernels for.
            pub const LOADABLE: [Self; [$($id),*].len()] = [$(Self::$name),*];
            pub const ALL: &[Self] = &[
                $(Self::$name,)*
                $(Self::new($other_id, stringify!($other), $other_values, $other_bytes, Codec::None),)*
            ];
        }
    };
}

// Each row gives ggml's id for the type, then how many values a block holds in how many bytes.
tensor_types! {
    loadable {
        F32 = 0, 1 in 4, Codec::Candle(GgmlDType::F32);
        F16 = 1, 1 in 2, Codec::Candle(GgmlDType::F16);
        BF16 = 30, 1 in 2, Codec::Candle(GgmlDType::BF16);
        Q4_0 = 2, 32 in 18, Codec::Candle(GgmlDType::Q4_0);
        Q4_1 = 3, 32 in 20, Codec::Candle(GgmlDType::Q4_1);
        Q5_0 = 6, 32 in 22, Codec::Candle(GgmlDType::Q5_0);
        Q5_1 = 7, 32 in 24, Codec::Candle(GgmlDType::Q5_1);
        Q8_0 = 8, 32 in 34, Codec::Candle(GgmlDType::Q8_0);
        Q2_K = 10, 256 in 84, Codec::Candle(GgmlDType::Q2K);
        Q3_K = 11, 256 in 110, Codec::Candle(GgmlDType::Q3K);
        Q4_K = 12, 256 in 144, Codec::Candle(GgmlDType::Q4K);
        Q5_K = 13, 256 in 176, Codec::Candle(GgmlDType::Q5K);
        Q6_K = 14, 256 in 210, Codec::Candle(GgmlDType::Q6K);
        IQ4_NL = 20, 32 in 18, Codec::Iq4;
        IQ4_XS = 23, 256 in 136, Codec::Iq4;
        Q1_0 = 41, 128 in 18, Codec::LowBit;
        Q2_0 = 42, 64 in 18, Codec::LowBit;
    }
    others {
        Q8_1 = 9, 32 in 36;
        Q8_K = 15, 256 in 292;
        IQ2_XXS = 16, 256 in 66;
        IQ2_XS = 17, 256 in 74;
        IQ3_XXS = 18, 256 in 98;
        IQ1_S = 19, 256 in 50;
        IQ3_S = 21, 256 in 110;
        IQ2_S = 22, 256 in 82;
        I8 = 24, 1 in 1;
        I16 = 25, 1 in 2;
        I32 = 26, 1 in 4;
        I64 = 27, 1 in 8;
        F64 = 28, 1 in 8;
        IQ1_M = 29, 256 in 56;
        TQ1_0 = 34, 256 in 54;
        TQ2_0 = 35, 256 in 66;
        MXFP4 = 39, 32 in 17;
        NVFP4 = 40, 64 in 36;
        F8_E4M3 = 43, 1 in 1;
    }
}

impl TensorType {
    const fn new(
        id: u32,
        name: &'static str,
        block_values: usize,
        block_bytes: usize,
        codec: Codec,
    ) -> Self {
        Self { id, name, block_values, block_bytes, codec }
    }

    pub fn is_loadable(self) -> bool {
        self.codec != Codec::None
    }

    /// Whether candle lacks this type, so that the portable path holds it as Q8_0.
    pub fn is_widened_for_candle(self) -> bool {
        matches!(self.codec, Codec::Iq4 | Codec::LowBit)
    }

    pub fn bytes_for(self, values: usize) -> usize {
        values / self.block_values * self.block_bytes
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    pub name: String,
    /// The dimensions with the row length first, as the format stores them.
    pub dims: Vec<usize>,
    pub kind: TensorType,
    /// Where the tensor's data begins, from the start of the file. The writer ignores this field.
    pub offset: u64,
}

impl TensorInfo {
    pub fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.kind.bytes_for(self.elements())
    }
}
