// Convolution and attention through cuDNN's graph API.

#include "Call.h"

#include <cudnn_frontend.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <numeric>

namespace cg::library {
namespace {

namespace fe = cudnn_frontend;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(fe::error_t status) {
  if (status.is_bad())
    throw Failure("cuDNN: " + status.get_message());
}

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Failure(std::string("cuDNN: ") + cudnnGetErrorString(status));
}

/// A handle serves one thread at a time.
struct Handle {
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
};

Handle &getHandle(int device) {
  static std::mutex mutex;
  static std::map<int, Handle> handles;
  std::scoped_lock lock(mutex);
  Handle &entry = handles[device];
  if (!entry.handle)
    check(cudnnCreate(&entry.handle));
  return entry;
}

/// A handle for planning alone, so that several threads can plan at once.
class PlanningHandle {
public:
  explicit PlanningHandle(int device) : device(device) {
    std::unique_lock lock(getPool().mutex);
    if (auto idle = getPool().idle.extract(device)) {
      handle = idle.mapped();
      return;
    }
    lock.unlock();
    check(cudnnCreate(&handle));
  }
  ~PlanningHandle() {
    std::scoped_lock lock(getPool().mutex);
    getPool().idle.emplace(device, handle);
  }
  PlanningHandle(const PlanningHandle &) = delete;
  PlanningHandle &operator=(const PlanningHandle &) = delete;

  cudnnHandle_t handle = nullptr;

private:
  struct Pool {
    std::mutex mutex;
    std::multimap<int, cudnnHandle_t> idle;
  };
  static Pool &getPool() {
    static Pool pool;
    return pool;
  }

  int device;
};

/// The stride of a dimension of size 1 addresses nothing, but cuDNN reads the layout from it. This
/// gives each such dimension the stride that it has if `order` runs from innermost to outermost.
Tensor withLayout(Tensor tensor, const std::vector<size_t> &order) {
  int64_t next = 1;
  for (size_t dimension : order) {
    if (tensor.shape[dimension] == 1)
      tensor.strides[dimension] = next;
    next = std::max(next, tensor.shape[dimension] * tensor.strides[dimension]);
  }
  return tensor;
}

struct Graph : fe::graph::Graph {
  bool usesTensorCores(int64_t index) const {
    return std::ranges::count(plans.numeric_notes[index], fe::NumericalNote_t::TENSOR_CORE) > 0;
  }

  /// As `create_execution_plans`, but for the first few engines only. Listing them all takes
  /// several times longer, and adopting the engine of another shape is no faster than this.
  void rankFirstEngines(int64_t count) {
    try {
      auto heuristics = fe::EngineHeuristicsBuilder_v8()
                            .setOperationGraph(*operation_graph)
                            .setHeurMode(CUDNN_HEUR_MODE_A)
                            .build();
      plans.enqueue_engine_configs(heuristics.getEngineConfig(count));
    } catch (const fe::cudnnException &) {
      // The fallback heuristics may still know an engine.
      return;
    }
    check(plans.query_properties());
  }
};

class CudnnCall : public Call {
public:
  explicit CudnnCall(const Problem &problem)
      : Call(problem), device(problem.device), shared(getHandle(problem.device)) {
    graph.set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  /// Operands are identified by their position.
  Operand addInput(const Tensor &tensor) {
    fe::graph::Tensor_attributes attributes;
    describe(attributes, tensor);
    return graph.tensor(attributes);
  }

  /// cuDNN takes a seed and an offset, each aligned. Both are in one operand.
  std::pair<Operand, Operand> addSeed() {
    const Tensor word{Element::I64, {1, 1, 1, 1}, {1, 1, 1, 1}, 16};
    Operand seed = addInput(word), offset = addInput(word);
    offset->set_uid(offsetId);
    seedOperand = --operandCount - 1;
    return {seed, offset};
  }

  void addOutput(const Operand &output, const Tensor &tensor) {
    describe(output->set_output(true), tensor);
  }

  /// Tries only the few engines that cuDNN ranks first, and tells whether one of them suits.
  bool buildQuickly(const std::vector<fe::NumericalNote_t> &excluded, size_t maxWorkspaceBytes,
                    bool needsTensorCores) {
    PlanningHandle planning(device);
    check(graph.validate());
    check(graph.build_operation_graph(planning.handle));
    graph.rankFirstEngines(2);
    graph.deselect_numeric_notes(excluded);
    graph.deselect_workspace_greater_than(static_cast<int64_t>(maxWorkspaceBytes));
    for (int64_t index = 0; index < graph.get_execution_plan_count(); ++index)
      if ((!needsTensorCores || graph.usesTensorCores(index)) &&
          graph.build_plan_at_index(index).is_good()) {
        usable.push_back(index);
        return true;
      }
    return false;
  }

  void build(const std::vector<fe::NumericalNote_t> &excluded, size_t maxWorkspaceBytes) {
    PlanningHandle planning(device);
    check(graph.validate());
    check(graph.build_operation_graph(planning.handle));
    check(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
    graph.deselect_numeric_notes(excluded);
    graph.deselect_workspace_greater_than(static_cast<int64_t>(maxWorkspaceBytes));
    check(graph.check_support());
    check(graph.build_plans());
    ranking.resize(graph.get_execution_plan_count());
    std::iota(ranking.begin(), ranking.end(), 0);
  }

  /// For some dilated convolutions, cuDNN ranks first an engine that is hundreds of times slower.
  void preferTensorCores() {
    if (!select(0) || graph.usesTensorCores(usable[0]))
      return;
    std::ranges::sort(ranking, {},
                      [&](int64_t i) { return std::pair(!graph.usesTensorCores(i), i); });
    usable.clear();
    tried = 0;
    select(0);
  }

  size_t getWorkspaceBytes() const override { return graph.get_workspace_size(); }

  bool select(size_t rank) override {
    // Building a plan also selects it. The excluded ones do not build.
    while (usable.size() <= rank && tried < ranking.size())
      if (int64_t index = ranking[tried++]; graph.build_plan_at_index(index).is_good())
        usable.push_back(index);
    return rank < usable.size() && graph.build_plan_at_index(usable[rank]).is_good();
  }

  void enqueue(CUstream_st *stream, const std::vector<void *> &operands, void *workspace) override {
    std::scoped_lock lock(shared.mutex);
    auto addresses = getAddresses(operands);
    check(cudnnSetStream(shared.handle, stream));
    fe::error_t status = graph.execute(shared.handle, addresses, workspace);
    // The handle outlives the stream.
    check(cudnnSetStream(shared.handle, nullptr));
    check(std::move(status));
  }

  Graph graph;

private:
  void describe(fe::graph::Tensor_attributes &attributes, const Tensor &tensor) {
    constexpr std::array types{fe::DataType_t::HALF, fe::DataType_t::BFLOAT16,
                               fe::DataType_t::FLOAT, fe::DataType_t::DOUBLE,
                               fe::DataType_t::INT64};
    if (tensor.alignment < 16)
      throw Failure("cuDNN needs operands that are aligned to 16 bytes");
    attributes.set_uid(++operandCount)
        .set_dim(tensor.shape)
        .set_stride(tensor.strides)
        .set_data_type(types.at(static_cast<size_t>(tensor.element)));
  }

  std::unordered_map<int64_t, void *> getAddresses(const std::vector<void *> &operands) const {
    std::unordered_map<int64_t, void *> addresses;
    for (void *address : operands)
      addresses.emplace(static_cast<int64_t>(addresses.size()) + 1, address);
    if (seedOperand >= 0)
      addresses[offsetId] = static_cast<char *>(operands[seedOperand]) + 16;
    return addresses;
  }

  int device;
  Handle &shared;
  /// The indices of all plans, best first, and of those that build among the first `tried`.
  std::vector<int64_t> ranking, usable;
  size_t tried = 0;
  static constexpr int64_t offsetId = 100;
  int64_t operandCount = 0, seedOperand = -1;
};

std::unique_ptr<CudnnCall> describeConvolution(const Problem &problem,
                                               const Convolution &settings) {
  const std::vector<Tensor> &operands = problem.operands;
  // Channels are last unless some operand has a spatial dimension inside them.
  bool channelsLast = std::ranges::all_of(operands, [](const Tensor &tensor) {
    return tensor.shape[1] == 1 || tensor.strides[1] == 1;
  });
  std::vector<size_t> order(operands[0].shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (channelsLast)
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);

  auto call = std::make_unique<CudnnCall>(problem);
  Operand first = call->addInput(withLayout(operands[0], order));
  Operand second = call->addInput(withLayout(operands[1], order));
  auto configure = [&](auto attributes) {
    return attributes.set_stride(settings.strides)
        .set_padding(settings.padding)
        .set_dilation(settings.dilations);
  };
  Operand result;
  if (settings.gradient == Gradient::None)
    result = call->graph.conv_fprop(first, second, configure(fe::graph::Conv_fprop_attributes()));
  else if (settings.gradient == Gradient::Input)
    result = call->graph.conv_dgrad(first, second, configure(fe::graph::Conv_dgrad_attributes()));
  else
    result = call->graph.conv_wgrad(first, second, configure(fe::graph::Conv_wgrad_attributes()));
  auto apply = [](fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  };
  for (size_t number = 2; number + 1 < operands.size(); ++number) {
    bool isScale = number == 2 && settings.epilogue == Epilogue::ScaleAndBias;
    result =
        call->graph.pointwise(result, call->addInput(withLayout(operands[number], order)),
                              apply(isScale ? fe::PointwiseMode_t::MUL : fe::PointwiseMode_t::ADD));
  }
  if (settings.epilogue != Epilogue::None)
    result = call->graph.pointwise(result, apply(fe::PointwiseMode_t::RELU_FWD));
  call->addOutput(result, withLayout(operands.back(), order));
  return call;
}

} // namespace

Call *cgCreateConvolution(const Problem &problem, const Convolution &settings) {
  const std::vector<Tensor> &operands = problem.operands;
  const Tensor &filter = operands[settings.gradient == Gradient::Filter ? 2 : 1];
  std::vector excluded{fe::NumericalNote_t::DOWN_CONVERT_INPUTS};
  // cuDNN's engine for a first layer has this note. Eager uses it, and it is twice as fast as
  // others.
  constexpr int64_t channelsOfAPicture = 4;
  if (settings.gradient != Gradient::None || operands[0].shape[1] > channelsOfAPicture)
    excluded.push_back(fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION);
  if (!settings.unordered)
    excluded.push_back(fe::NumericalNote_t::NONDETERMINISTIC);
  // On f32 inputs, tensor cores mean TF32.
  if (operands[0].element == Element::F32 && !settings.tf32)
    excluded.push_back(fe::NumericalNote_t::TENSOR_CORE);
  // Fast engines work on copies of the operands, and FFT engines may want far more than that.
  constexpr size_t alwaysAllowedBytes = size_t(2) << 30, allowedBytesPerElement = 16;
  size_t elements = 0;
  for (const Tensor &tensor : operands)
    elements += std::reduce(tensor.shape.begin(), tensor.shape.end(), size_t(1), std::multiplies());
  size_t maxWorkspaceBytes = std::max(alwaysAllowedBytes, allowedBytesPerElement * elements);
  constexpr int64_t channelsOfATile = 16;
  bool prefersTensorCores = std::min(filter.shape[0], filter.shape[1]) >= channelsOfATile &&
                            std::ranges::count(excluded, fe::NumericalNote_t::TENSOR_CORE) == 0;
  if (problem.varies) {
    std::unique_ptr<CudnnCall> call = describeConvolution(problem, settings);
    if (call->buildQuickly(excluded, maxWorkspaceBytes, prefersTensorCores))
      return call.release();
  }
  std::unique_ptr<CudnnCall> call = describeConvolution(problem, settings);
  call->build(excluded, maxWorkspaceBytes);
  if (prefersTensorCores)
    call->preferTensorCores();
  return call.release();
}

Call *cgCreateAttention(const Problem &problem, const Attention &settings) {
  auto call = std::make_unique<CudnnCall>(problem);
  auto operand = problem.operands.begin();
  auto next = [&] { return withLayout(*operand++, {3, 2, 1, 0}); };
  Operand query = call->addInput(next()), key = call->addInput(next()),
          value = call->addInput(next());
  auto configure = [&](auto attributes) {
    attributes.set_attn_scale(static_cast<float>(settings.scale)).set_causal_mask(settings.causal);
    if (settings.hasBias(problem.operands.size())) {
      Tensor bias = *operand++;
      for (size_t dimension : {0, 1})
        if (bias.strides[dimension] == 0)
          bias.shape[dimension] = 1;
      attributes.set_bias(call->addInput(withLayout(bias, {3, 2, 1, 0})));
    }
    if (settings.dropout > 0) {
      auto [seed, offset] = call->addSeed();
      attributes.set_dropout(static_cast<float>(settings.dropout), seed, offset);
      ++operand;
    }
    return attributes;
  };
  if (settings.pass != Pass::Backward) {
    auto attributes =
        configure(fe::graph::SDPA_attributes()).set_generate_stats(settings.pass == Pass::Forward);
    for (const Operand &result : call->graph.sdpa(query, key, value, attributes))
      if (operand != problem.operands.end())
        call->addOutput(result, next());
  } else {
    auto attributes = configure(fe::graph::SDPA_backward_attributes());
    Operand result = call->addInput(next()), sums = call->addInput(next()),
            gradient = call->addInput(next());
    Operand biasGradient =
        settings.outputCount == 4 ? call->graph.tensor(fe::graph::Tensor_attributes()) : nullptr;
    if (biasGradient)
      attributes.set_dbias(biasGradient);
    for (const Operand &each :
         call->graph.sdpa_backward(query, key, value, result, gradient, sums, attributes))
      call->addOutput(each, next());
    if (biasGradient)
      call->addOutput(biasGradient, next());
  }
  call->build({}, INT64_MAX);
  return call.release();
}

} // namespace cg::library
