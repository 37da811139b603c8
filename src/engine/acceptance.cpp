#include "engine/acceptance.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

// The priors are hopeful, so that a draft model gets tried. Each weighs as much as this many tokens.
constexpr double kPriorTokens = 4;
constexpr double kPriorRate = 0.7;
constexpr double kPriorChanceWithoutConfidence = 0.3;
constexpr double kMaxChance = 0.99;

// A token's weight falls by these factors with each later one.
constexpr double kTallyFading = 1 - (1.0 / 64);
constexpr double kSequenceFading = 1 - (1.0 / 32);

}  // namespace

void AcceptanceModel::Tally::add(bool is_accepted) {
  checked = (kTallyFading * checked) + 1;
  accepted = (kTallyFading * accepted) + (is_accepted ? 1 : 0);
}

double AcceptanceModel::Tally::rate(double prior) const {
  return (accepted + (kPriorTokens * prior)) / (checked + kPriorTokens);
}

int AcceptanceModel::bin_of(double confidence) {
  return std::clamp(static_cast<int>(confidence * kConfidenceBins), 0, kConfidenceBins - 1);
}

double AcceptanceModel::rate(const AcceptanceRecord& sequence) const {
  return Tally{sequence.checked, sequence.accepted}.rate(tallies_for(sequence).all.rate(kPriorRate));
}

double AcceptanceModel::usual_chance(const AcceptanceRecord& sequence, double confidence) const {
  const double prior = std::lerp(kPriorChanceWithoutConfidence, 1.0, confidence);
  return tallies_for(sequence).by_confidence[bin_of(confidence)].rate(prior);
}

double AcceptanceModel::chance(const AcceptanceRecord& sequence, double confidence) const {
  const double own_factor = (sequence.accepted + kPriorTokens) / (sequence.expected + kPriorTokens);
  return std::min(own_factor * usual_chance(sequence, confidence), kMaxChance);
}

void AcceptanceModel::observe(AcceptanceRecord& sequence, double confidence, bool is_accepted) {
  sequence.expected = (kSequenceFading * sequence.expected) + usual_chance(sequence, confidence);
  sequence.checked = (kSequenceFading * sequence.checked) + 1;
  sequence.accepted = (kSequenceFading * sequence.accepted) + (is_accepted ? 1 : 0);
  Tallies& tallies = sequence.is_greedy ? greedy_ : sampled_;
  tallies.all.add(is_accepted);
  tallies.by_confidence[bin_of(confidence)].add(is_accepted);
}

}  // namespace shoal
