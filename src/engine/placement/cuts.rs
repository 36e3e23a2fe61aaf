//! Where to cut a row of layers among several devices. Both ways give the end of each device's range, which may be
//! empty. `cuts` are the places where a cut may fall, in ascending order from the first layer to the end.

use std::ops::Range;

/// In proportion to `shares`, of which one at least is positive.
pub(super) fn by_shares(cuts: &[usize], shares: &[f32]) -> Vec<usize> {
    let first = cuts[0];
    let end = cuts[cuts.len() - 1];
    let total = shares.iter().sum::<f32>();
    let end_of = |device: usize| {
        if shares[device + 1..].iter().all(|&share| share == 0.0) {
            return end;
        }
        // The head is no layer, and goes with the last share.
        let wanted = first as f32 + (end - 1 - first) as f32 * shares[..=device].iter().sum::<f32>() / total;
        let distance = |cut: &usize| (*cut as f32 - wanted).abs();
        cuts[..cuts.len() - 1]
            .iter()
            .copied()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
            .unwrap_or(first)
    };
    (0..shares.len()).map(end_of).collect()
}

/// So that the slowest device is as fast as can be. `seconds` is what a device takes for a range, or `None` if that
/// does not fit it.
pub(super) fn by_speed(
    cuts: &[usize],
    devices: usize,
    seconds: impl Fn(usize, Range<usize>) -> Option<f64>,
) -> Option<Vec<usize>> {
    // For each cut, the best way for the devices so far to reach it: their longest time, and their ends.
    let mut best: Vec<Option<(f64, Vec<usize>)>> =
        cuts.iter().map(|&cut| (cut == cuts[0]).then(|| (0.0, vec![]))).collect();
    for device in 0..devices {
        let reach = |to: usize| {
            let from_each = (0..=to).filter_map(|from| {
                let (longest, ends) = best[from].as_ref()?;
                let own = if from == to { 0.0 } else { seconds(device, cuts[from]..cuts[to])? };
                Some((own.max(*longest), ends))
            });
            from_each
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map(|(longest, ends)| (longest, [&ends[..], &[cuts[to]]].concat()))
        };
        best = (0..cuts.len()).map(reach).collect();
    }
    best.pop()?.map(|(_, ends)| ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_followed_and_the_head_goes_with_the_last() {
        let cuts: Vec<_> = (0..=13).collect();
        assert_eq!(by_shares(&cuts, &[1.0, 1.0]), [6, 13]);
        assert_eq!(by_shares(&cuts, &[3.0, 0.0, 1.0, 0.0]), [9, 9, 13, 13]);
        assert_eq!(by_shares(&[0, 1, 2, 12, 13], &[1.0, 2.0]), [2, 13]);
    }

    #[test]
    fn a_fast_device_gets_more_until_it_is_full() {
        let cuts: Vec<_> = (0..=12).collect();
        let place = |room: [usize; 3]| {
            by_speed(&cuts, 3, |device, layers| {
                (layers.len() <= room[device]).then(|| layers.len() as f64 / [1.0, 4.0, 1.0][device])
            })
        };
        assert_eq!(place([12; 3]).unwrap(), [2, 10, 12]);
        assert_eq!(place([12, 4, 12]).unwrap(), [4, 8, 12]);
        assert_eq!(place([0, 4, 12]).unwrap(), [0, 4, 12]);
        assert_eq!(place([3, 4, 4]), None);
    }
}
