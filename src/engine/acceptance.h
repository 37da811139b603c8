#pragma once

#include <array>

namespace shoal {

// How one sequence's recent draft tokens have fared. Older ones count for less.
struct AcceptanceRecord {
  bool is_greedy = true;
  double checked = 0;
  double accepted = 0;
  double expected = 0;  // to be accepted, going by the draft model's confidence alone
};

// Learns how likely a draft model's tokens are to be accepted. What it has seen of all sequences is the prior
// for each one. A token's *confidence* is its probability under the draft model.
class AcceptanceModel {
 public:
  // Of a token that has yet to be drafted.
  double rate(const AcceptanceRecord& sequence) const;
  double chance(const AcceptanceRecord& sequence, double confidence) const;
  void observe(AcceptanceRecord& sequence, double confidence, bool is_accepted);

 private:
  static constexpr int kConfidenceBins = 5;

  struct Tally {
    void add(bool is_accepted);
    double rate(double prior) const;

    double checked = 0;
    double accepted = 0;
  };
  struct Tallies {
    Tally all;
    std::array<Tally, kConfidenceBins> by_confidence;
  };

  static int bin_of(double confidence);
  double usual_chance(const AcceptanceRecord& sequence, double confidence) const;
  const Tallies& tallies_for(const AcceptanceRecord& sequence) const {
    return sequence.is_greedy ? greedy_ : sampled_;
  }

  // Apart, because both models sample with the same noise, and so may agree on an improbable token.
  Tallies greedy_;
  Tallies sampled_;
};

}  // namespace shoal
