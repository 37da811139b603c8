#pragma once

#include "apps/cli/commands.h"
#include "apps/cli/flags.h"

namespace shoal::cli {

void declare(Flags& flags, Generate& generate);
void declare(Flags& flags, Chat& chat);
void declare(Flags& flags, Act& act);
void declare(Flags& flags, Evaluate& evaluate);
void declare(Flags& flags, Fetch& fetch);
void declare(Flags& flags, Compare& compare);
void declare(Flags& flags, Serve& serve);
void declare(Flags& flags, Bench& bench);
void declare(Flags& flags, ShowPlan& plan);
void declare(Flags& flags, Inspect& inspect);
void declare(Flags& flags, Doctor& doctor);
void declare(Flags& flags, Convert& convert);
void declare(Flags& flags, Synth& synth);
// Those of every command.
void declare(Flags& flags, JobOptions& job);

}  // namespace shoal::cli
