//===- Training.h - Takes a training program's steps ------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_TRAINING_H
#define FP8RT_TOOLS_FP8_RUN_TRAINING_H

#include "Options.h"
#include "Outputs.h"

#include <map>

namespace fp8::tools {

class Training {
public:
  /// Checks the options against the program, which has an optimizer.
  Training(const fp8rt::Program &program, uint32_t entry,
           const Options &options);

  /// Whether this input is a hyperparameter, and so need not be in a file.
  bool supplies(const std::string &input) const {
    return hyperparameters.contains(input);
  }
  /// Flags replace what `inputs` have, and defaults fill in what they lack.
  void addHyperparameters(fp8rt::Tensors &inputs) const;

  /// Takes the steps, and adds `losses` to the outputs.
  void run(fp8rt::Session &session, Outputs &outputs, bool leads) const;
  /// Adds the trained weights, and the counts of steps.
  void readResults(Outputs &outputs) const;

private:
  struct Hyperparameter {
    /// One for each parameter group.
    std::vector<double> values;
    bool isFromFlag;
  };

  const fp8rt::Program &program;
  uint32_t entry, steps;
  std::map<std::string, Hyperparameter> hyperparameters;
};

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_TRAINING_H
