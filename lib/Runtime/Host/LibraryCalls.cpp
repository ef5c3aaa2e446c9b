#include "LibraryCalls.h"
#include "Core/Attention.h"

#include <Eigen/Core>

#include <numeric>
#include <random>

namespace cg::runtime {
namespace {

/// Calls `action` with a pointer of the operand's element type.
template <typename Action>
void withElements(const plan::OperandT &operand, Bases bases, Action action) {
  std::byte *data = resolve(bases, *operand.buffer);
  switch (operand.type->element) {
  case plan::ElementType::F16:
    return action(reinterpret_cast<Eigen::half *>(data));
  case plan::ElementType::BF16:
    return action(reinterpret_cast<Eigen::bfloat16 *>(data));
  case plan::ElementType::F32:
    return action(reinterpret_cast<float *>(data));
  default:
    return action(reinterpret_cast<double *>(data));
  }
}

/// The offsets of all elements of the dimensions `[first, last)`, in row-major order.
std::vector<int64_t> getOffsets(const plan::TensorTypeT &type, size_t first, size_t last) {
  std::vector<int64_t> offsets{0};
  for (size_t dimension = first; dimension < last; ++dimension) {
    std::vector<int64_t> longer;
    for (int64_t offset : offsets)
      for (int64_t i = 0; i < type.shape[dimension]; ++i)
        longer.push_back(offset + i * type.strides[dimension]);
    offsets = std::move(longer);
  }
  return offsets;
}

bool isEmpty(const std::unique_ptr<plan::OperandT> &operand) {
  return operand->buffer->size() == 0;
}

/// Computes in `Real`, on matrices that are copied out of the operands.
template <typename Real>
class Routines {
  using Matrix = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

public:
  Routines(const plan::LibraryT &library, Bases bases) : operands(library.operands), bases(bases) {
    // With an empty operand, each sum has no terms.
    if (std::ranges::any_of(operands, isEmpty))
      clearOutputs(library.output_count);
    else if (const plan::ConvolutionT *convolution = library.routine.AsConvolution())
      convolve(*convolution);
    else if (library.routine.AsAttention())
      attend(describeAttention(library));
    else
      multiplyBatches();
  }

private:
  /// Converting the operands first leaves one instantiation of Eigen's matmul to compile.
  static Matrix multiply(const Matrix &lhs, const Matrix &rhs) { return lhs * rhs; }

  const std::vector<int64_t> &getShape(size_t operand) const {
    return operands[operand]->type->shape;
  }

  /// Visits the matrix at `outer`: its rows are the next dimension, and its columns all the rest.
  template <typename Visit>
  void forEachElement(size_t operand, const std::vector<int64_t> &outer, Visit visit) const {
    const plan::TensorTypeT &type = *operands[operand]->type;
    int64_t start =
        std::inner_product(outer.begin(), outer.end(), type.strides.begin(), int64_t(0));
    std::vector<int64_t> columns = getOffsets(type, outer.size() + 1, type.shape.size());
    withElements(*operands[operand], bases, [&](auto *data) {
      for (int64_t row = 0; row < type.shape[outer.size()]; ++row)
        for (size_t column = 0; column < columns.size(); ++column)
          visit(row, column, data[start + row * type.strides[outer.size()] + columns[column]]);
    });
  }

  Matrix read(size_t operand, const std::vector<int64_t> &outer) const {
    std::span<const int64_t> shape = std::span(getShape(operand)).subspan(outer.size());
    Matrix matrix(shape[0],
                  std::reduce(shape.begin() + 1, shape.end(), int64_t(1), std::multiplies()));
    forEachElement(operand, outer, [&](int64_t row, int64_t column, auto element) {
      matrix(row, column) = static_cast<Real>(element);
    });
    return matrix;
  }

  void write(size_t operand, const std::vector<int64_t> &outer, const Matrix &matrix) const {
    forEachElement(operand, outer, [&]<typename T>(int64_t row, int64_t column, T &element) {
      element = static_cast<T>(matrix(row, column));
    });
  }

  void clearOutputs(size_t count) const {
    for (size_t output = operands.size() - count; output < operands.size(); ++output)
      for (int64_t batch = 0; !isEmpty(operands[output]) && batch < getShape(output)[0]; ++batch)
        write(output, {batch}, read(output, {batch}).setZero());
  }

  void multiplyBatches() const {
    for (int64_t batch = 0; batch < getShape(0)[0]; ++batch) {
      Matrix product = multiply(read(0, {batch}), read(1, {batch}));
      if (operands.size() == 4)
        product.rowwise() += read(2, {0}).row(0);
      write(operands.size() - 1, {batch}, product);
    }
  }

  /// The operands that have the shapes of a convolution's three tensors.
  struct Roles {
    size_t image, filter, result;
  };

  /// For each filter tap and output pixel, the input pixel that they meet at, or -1 in the padding.
  Eigen::Array<int64_t, Eigen::Dynamic, Eigen::Dynamic>
  mapWindows(const plan::ConvolutionT &settings, Roles roles) const {
    Eigen::Array<int64_t, Eigen::Dynamic, Eigen::Dynamic> pixels(1, 1);
    pixels(0, 0) = 0;
    for (size_t i = 0; i < settings.strides.size(); ++i) {
      int64_t inputs = getShape(roles.image)[i + 2], taps = getShape(roles.filter)[i + 2],
              outputs = getShape(roles.result)[i + 2];
      decltype(pixels) finer(pixels.rows() * taps, pixels.cols() * outputs);
      for (int64_t tap = 0; tap < finer.rows(); ++tap)
        for (int64_t output = 0; output < finer.cols(); ++output) {
          int64_t coarse = pixels(tap / taps, output / outputs);
          int64_t at = output % outputs * settings.strides[i] + tap % taps * settings.dilations[i] -
                       settings.padding[i];
          finer(tap, output) = coarse < 0 || at < 0 || at >= inputs ? -1 : coarse * inputs + at;
        }
      pixels = finer;
    }
    return pixels;
  }

  /// Reads an input, or gives zeros in the shape of the output, which is the last operand.
  Matrix readOrZeros(size_t operand, const std::vector<int64_t> &outer) const {
    Matrix matrix = read(operand, outer);
    return operand + 1 == operands.size() ? matrix.setZero() : matrix;
  }

  void applyEpilogue(plan::Epilogue epilogue, int64_t batch, Matrix &result) const {
    size_t next = 2;
    if (epilogue == plan::Epilogue::ScaleAndBias)
      result.array().colwise() *= read(next++, {0}).col(0).array();
    result.colwise() += read(next++, {0}).col(0);
    if (next + 1 < operands.size())
      result += read(next, {batch});
    result = result.unaryExpr([](Real x) { return x < 0 ? 0 : x; });
  }

  void convolve(const plan::ConvolutionT &settings) const {
    using enum plan::Gradient;
    size_t last = operands.size() - 1;
    Roles roles = settings.gradient == None    ? Roles{0, 1, last}
                  : settings.gradient == Input ? Roles{2, 1, 0}
                                               : Roles{1, 2, 0};
    auto pixels = mapWindows(settings, roles);
    Matrix filters = readOrZeros(roles.filter, {});
    int64_t channels = getShape(roles.filter)[1], groups = getShape(roles.image)[1] / channels,
            perGroup = filters.rows() / groups;
    Matrix windows(filters.cols(), pixels.cols());
    for (int64_t batch = 0; batch < getShape(0)[0]; ++batch) {
      Matrix image = readOrZeros(roles.image, {batch}), result = readOrZeros(roles.result, {batch});
      for (int64_t group = 0; group < groups; ++group) {
        auto forEachTap = [&](auto visit) {
          for (int64_t row = 0; row < windows.rows(); ++row)
            for (int64_t output = 0; output < windows.cols(); ++output)
              if (int64_t pixel = pixels(row % pixels.rows(), output); pixel >= 0)
                visit(windows(row, output), image(group * channels + row / pixels.rows(), pixel));
        };
        auto ownFilters = filters.middleRows(group * perGroup, perGroup),
             ownResults = result.middleRows(group * perGroup, perGroup);
        if (settings.gradient == Input) {
          windows = multiply(ownFilters.transpose(), ownResults);
          forEachTap([](Real tap, Real &pixel) { pixel += tap; });
          continue;
        }
        windows.setZero();
        forEachTap([](Real &tap, Real pixel) { tap = pixel; });
        if (settings.gradient == None)
          ownResults = multiply(ownFilters, windows);
        else
          ownFilters += multiply(ownResults, windows.transpose());
      }
      if (settings.epilogue != plan::Epilogue::None)
        applyEpilogue(settings.epilogue, batch, result);
      if (settings.gradient != Filter)
        write(last, {batch}, settings.gradient == None ? result : image);
    }
    if (settings.gradient == Filter)
      write(last, {}, filters);
  }

  /// One head's softmax, and each row's log-sum-exp.
  std::pair<Matrix, Matrix> weigh(const library::Attention &settings,
                                  const std::vector<int64_t> &head, const Matrix &keys) const {
    constexpr Real hidden = -std::numeric_limits<Real>::infinity();
    Matrix scores = multiply(read(0, head), keys.transpose()) * static_cast<Real>(settings.scale),
           sums(scores.rows(), 1);
    if (settings.hasBias(operands.size()))
      scores += read(3, head);
    for (int64_t query = 0; query < scores.rows(); ++query) {
      auto row = scores.row(query).array();
      if (settings.causal && query + 1 < row.size())
        row.tail(row.size() - query - 1) = hidden;
      Real largest = row.template maxCoeff<Eigen::PropagateNaN>();
      row = row.unaryExpr(
          [&](Real score) { return largest == hidden ? 0 : std::exp(score - largest); });
      sums(query, 0) = largest + std::log(row.sum());
      row /= largest == hidden ? 1 : row.sum();
    }
    return {scores, sums};
  }

  void attend(const library::Attention &settings) const {
    size_t first = operands.size() - settings.outputCount;
    // Both passes draw the same dropout mask, though not the one that cuDNN would.
    uint64_t seed = 0;
    if (settings.dropout > 0) {
      auto *key = reinterpret_cast<const uint64_t *>(
          resolve(bases, *operands[settings.hasBias(operands.size()) ? 4 : 3]->buffer));
      seed = key[0] ^ key[2];
    }
    std::mt19937_64 random(seed);
    auto drawFactor = [&]() -> Real {
      return std::ldexp(static_cast<double>(random()), -64) < settings.dropout
                 ? 0
                 : static_cast<Real>(1 / (1 - settings.dropout));
    };
    int64_t groups = getShape(1)[1], headsPerGroup = getShape(0)[1] / groups;
    for (int64_t number = 0; number < getShape(0)[0] * groups; ++number) {
      std::vector<int64_t> group{number / groups, number % groups};
      Matrix keys = read(1, group), values = read(2, group), ofKeys = keys, ofValues = values;
      ofKeys.setZero();
      ofValues.setZero();
      for (int64_t member = 0; member < headsPerGroup; ++member) {
        std::vector<int64_t> head{group[0], group[1] * headsPerGroup + member};
        auto [weights, sums] = weigh(settings, head, keys);
        Matrix factors = Matrix::Ones(weights.rows(), weights.cols());
        if (settings.dropout > 0)
          std::generate_n(factors.data(), factors.size(), drawFactor);
        Matrix kept = weights.cwiseProduct(factors);
        if (settings.pass != library::Pass::Backward) {
          write(first, head, multiply(kept, values));
          if (settings.pass == library::Pass::Forward)
            write(first + 1, head, sums);
          continue;
        }
        Matrix gradient = read(first - 1, head),
               ofScores = multiply(gradient, values.transpose()).cwiseProduct(kept);
        ofScores -= Matrix(weights.array().colwise() * ofScores.rowwise().sum().array());
        if (settings.outputCount == 4)
          write(first + 3, head, ofScores);
        ofScores *= static_cast<Real>(settings.scale);
        write(first, head, multiply(ofScores, keys));
        ofKeys += multiply(ofScores.transpose(), read(0, head));
        ofValues += multiply(kept.transpose(), gradient);
      }
      if (settings.pass == library::Pass::Backward) {
        write(first + 1, group, ofKeys);
        write(first + 2, group, ofValues);
      }
    }
  }

  const std::vector<std::unique_ptr<plan::OperandT>> &operands;
  Bases bases;
};

} // namespace

void runLibraryCall(const plan::LibraryT &library, Bases bases) {
  if (library.operands.front()->type->element == plan::ElementType::F64)
    Routines<double>(library, bases);
  else
    Routines<float>(library, bases);
}

} // namespace cg::runtime
