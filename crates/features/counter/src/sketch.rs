//! A HyperLogLog, which estimates how many distinct visitors there were and keeps none of them.
//!
//! It has the size and the hash of Redis's, so that those which the first release left can be merged in.

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const VALUE_BITS: u32 = 6;
const REDIS_SEED: u64 = 0xadc8_3b19;
/// The hex digits that one visit takes.
const VISIT_LENGTH: usize = 5;

/// All that a sketch needs of a visitor: a register, and the value that it must at least have.
pub fn visit(visitor: &str) -> String {
    let hash = murmur2::murmur64a(visitor.as_bytes(), REDIS_SEED);
    let value = (hash >> INDEX_BITS | 1 << (64 - INDEX_BITS)).trailing_zeros() + 1;
    format!("{:05x}", (hash % REGISTERS as u64) << VALUE_BITS | u64::from(value))
}

pub struct Sketch(Vec<u8>);

impl Default for Sketch {
    fn default() -> Self {
        Self(vec![0; REGISTERS])
    }
}

impl Sketch {
    /// From the two columns of `counter_uniques`.
    pub fn from_text(registers: &str, visits: &str) -> Self {
        let mut sketch = Self::default();
        sketch.raise_all(registers.bytes().map(|char| char.saturating_sub(b'0')));
        sketch.add_visits(visits);
        sketch
    }

    pub fn to_text(&self) -> String {
        self.0.iter().map(|value| char::from(b'0' + value)).collect()
    }

    /// From the string in which Redis keeps one. `None` for any other format.
    pub fn from_redis(bytes: &[u8]) -> Option<Self> {
        let (header, mut body) = bytes.split_at_checked(16)?;
        let mut values = Vec::with_capacity(REGISTERS);
        match header.strip_prefix(b"HYLL")?.first()? {
            // Dense: four registers in every three bytes.
            0 => values.extend(body.as_chunks().0.iter().flat_map(|&[low, middle, high]| {
                let bits = u32::from_le_bytes([low, middle, high, 0]);
                [0, 6, 12, 18].map(|shift| (bits >> shift & 63) as u8)
            })),
            // Sparse: runs of one value.
            _ => {
                while let Some(&code) = body.split_off_first().filter(|_| values.len() <= REGISTERS)
                {
                    let (value, more) = match code >> 6 {
                        0 => (0, usize::from(code)),
                        1 => {
                            (0, usize::from(code & 63) << 8 | usize::from(*body.split_off_first()?))
                        }
                        _ => ((code >> 2 & 31) + 1, usize::from(code & 3)),
                    };
                    values.resize(values.len() + more + 1, value);
                }
            }
        }
        (values.len() == REGISTERS).then_some(Self(values))
    }

    pub fn add_visits(&mut self, visits: &str) {
        let read = |digits: &[u8]| usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        for visit in visits.as_bytes().chunks_exact(VISIT_LENGTH).filter_map(read) {
            if let Some(register) = self.0.get_mut(visit >> VALUE_BITS) {
                *register = (visit as u8 & 63).max(*register);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.raise_all(other.0.iter().copied());
    }

    fn raise_all(&mut self, values: impl Iterator<Item = u8>) {
        self.0
            .iter_mut()
            .zip(values)
            .for_each(|(register, value)| *register = value.min(63).max(*register));
    }

    /// By Ertl's improved estimator, which holds for small counts too.
    pub fn estimate(&self) -> u64 {
        let size = REGISTERS as f64;
        let filled = self.0.iter().filter(|value| **value > 0);
        let (count, weight) = filled.fold((0.0, 0.0), |(count, weight), value| {
            (count + 1.0, weight + 1.0 / (1_u64 << value) as f64)
        });
        if count == 0.0 {
            return 0;
        }
        // The weight of the empty registers is a series in their share, which converges quickly.
        let mut power = 1.0 - count / size;
        let mut empty_weight = power;
        for doubling in 0..32 {
            power *= power;
            empty_weight += power * (1_u64 << doubling) as f64;
        }
        (size * size / (2.0 * std::f64::consts::LN_2) / (weight + size * empty_weight)).round()
            as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_close_at_every_size_and_survives_storage() {
        for count in [0_u64, 1, 30, 5000, 200_000] {
            let visits: String = (0..count).map(|n| visit(&n.to_string())).collect();
            let sketch = Sketch::from_text("", &visits);
            assert!(
                sketch.estimate().abs_diff(count) <= count / 40,
                "{count}: {}",
                sketch.estimate()
            );
            assert_eq!(Sketch::from_text(&sketch.to_text(), &visits).estimate(), sketch.estimate());
        }
    }
}
