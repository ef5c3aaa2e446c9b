// The weights and the state of a plan file, on a device.

#ifndef CG_LIB_RUNTIME_CORE_STATE_H
#define CG_LIB_RUNTIME_CORE_STATE_H

#include "PlanFile.h"
#include "Program.h"

namespace cg::runtime {

/// What sibling states share: the weights, and a program for each entry that has been asked for.
class Model {
public:
  Model(std::shared_ptr<const PlanFile> file, std::shared_ptr<Context> context);

  std::shared_ptr<Program> getProgram(const Plan &entry);
  std::byte *getWeights() const { return weights; }
  /// The host device reads the weights in the file until one is to be written.
  void makeWeightsWritable();

  const std::shared_ptr<const PlanFile> file;
  const std::shared_ptr<Context> context;

private:
  std::mutex mutex;
  Allocation copy;
  std::atomic<std::byte *> weights;
  /// After the memory, since the end of a program waits for the device.
  std::map<const Plan *, std::shared_ptr<Program>> programs;
};

class State : public std::enable_shared_from_this<State> {
public:
  explicit State(std::shared_ptr<Model> model);
  ~State();

  HeldMemory getMemory() { return {model->getWeights(), memory.get(), shared_from_this()}; }
  void reset(cg_stream stream);
  void read(std::string_view name, const cg_tensor &target, cg_stream stream);
  void write(std::string_view name, const cg_tensor &source, cg_stream stream);

  const std::shared_ptr<Model> model;

private:
  /// Throws unless `given` can stand for the held tensor.
  const cg_held_tensor &find(std::string_view name, const cg_tensor &given) const;
  std::byte *locate(const cg_held_tensor &tensor) const;

  Device &device;
  Allocation memory;
};

} // namespace cg::runtime

#endif
