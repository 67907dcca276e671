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
    /// `None` for the types that candle cannot load.
    pub candle: Option<GgmlDType>,
}

const fn known(id: u32, name: &'static str, block_values: usize, block_bytes: usize) -> TensorType {
    TensorType { id, name, block_values, block_bytes, candle: None }
}

impl TensorType {
    pub const F32: Self = known(0, "F32", 1, 4).loads_as(GgmlDType::F32);
    pub const F16: Self = known(1, "F16", 1, 2).loads_as(GgmlDType::F16);
    pub const BF16: Self = known(30, "BF16", 1, 2).loads_as(GgmlDType::BF16);
    pub const Q4_0: Self = known(2, "Q4_0", 32, 18).loads_as(GgmlDType::Q4_0);
    pub const Q4_1: Self = known(3, "Q4_1", 32, 20).loads_as(GgmlDType::Q4_1);
    pub const Q5_0: Self = known(6, "Q5_0", 32, 22).loads_as(GgmlDType::Q5_0);
    pub const Q5_1: Self = known(7, "Q5_1", 32, 24).loads_as(GgmlDType::Q5_1);
    pub const Q8_0: Self = known(8, "Q8_0", 32, 34).loads_as(GgmlDType::Q8_0);
    pub const Q2_K: Self = known(10, "Q2_K", 256, 84).loads_as(GgmlDType::Q2K);
    pub const Q3_K: Self = known(11, "Q3_K", 256, 110).loads_as(GgmlDType::Q3K);
    pub const Q4_K: Self = known(12, "Q4_K", 256, 144).loads_as(GgmlDType::Q4K);
    pub const Q5_K: Self = known(13, "Q5_K", 256, 176).loads_as(GgmlDType::Q5K);
    pub const Q6_K: Self = known(14, "Q6_K", 256, 210).loads_as(GgmlDType::Q6K);
    pub const IQ4_NL: Self = known(20, "IQ4_NL", 32, 18);
    pub const IQ4_XS: Self = known(23, "IQ4_XS", 256, 136);

    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q8_0,
        Self::Q2_K,
        Self::Q3_K,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::IQ4_NL,
        Self::IQ4_XS,
        known(9, "Q8_1", 32, 36),
        known(15, "Q8_K", 256, 292),
        known(16, "IQ2_XXS", 256, 66),
        known(17, "IQ2_XS", 256, 74),
        known(18, "IQ3_XXS", 256, 98),
        known(19, "IQ1_S", 256, 50),
        known(21, "IQ3_S", 256, 110),
        known(22, "IQ2_S", 256, 82),
        known(24, "I8", 1, 1),
        known(25, "I16", 1, 2),
        known(26, "I32", 1, 4),
        known(27, "I64", 1, 8),
        known(28, "F64", 1, 8),
        known(29, "IQ1_M", 256, 56),
        known(34, "TQ1_0", 256, 54),
        known(35, "TQ2_0", 256, 66),
        known(39, "MXFP4", 32, 17),
        known(40, "NVFP4", 64, 36),
        known(41, "Q1_0", 128, 18),
        known(42, "Q2_0", 64, 18),
        known(43, "F8_E4M3", 1, 1),
    ];

    const fn loads_as(self, dtype: GgmlDType) -> Self {
        Self { candle: Some(dtype), ..self }
    }

    /// Whether it stores codes that stand for uneven levels.
    pub fn is_iq4(self) -> bool {
        [Self::IQ4_NL, Self::IQ4_XS].contains(&self)
    }

    pub fn is_loadable(self) -> bool {
        self.candle.is_some() || self.is_iq4()
    }

    #[cfg(test)]
    pub fn loadable() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| kind.is_loadable())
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
    /// Row length first, as the format stores it.
    pub dims: Vec<usize>,
    pub kind: TensorType,
    /// Where its data begins, from the start of the file. The writer chooses its own.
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
