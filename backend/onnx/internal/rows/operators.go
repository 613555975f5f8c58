package rows

import "strings"

const ml, microsoft = "ai.onnx.ml/", "com.microsoft/"

var rules = func() map[string]rule {
	all := map[string]rule{}
	add := func(r rule, domain, ops string) {
		for op := range strings.FieldsSeq(ops) {
			all[domain+op] = r
		}
	}
	add(sameShape, "", `Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
		HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal RegexFullMatch Relu Round Selu
		Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu`)
	add(sameShape, ml, "CategoryMapper LabelEncoder ZipMap")
	add(sameShape, microsoft, "Gelu QuickGelu QLinearLeakyRelu QLinearSigmoid")
	add(elementwise, "", `Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Clip Div Equal Greater GreaterOrEqual Less
		LessOrEqual Max Mean Min Mod Mul Or PRelu Pow StringConcat Sub Sum Where Xor`)
	add(elementwise, microsoft, "BiasGelu FastGelu QLinearAdd QLinearMul")
	add(reduce, "", `ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
		ReduceSumSquare`)
	add(argument, "", "ArgMax ArgMin")
	add(softmax, "", "Hardmax LogSoftmax Softmax")
	add(softmax, microsoft, "QLinearSoftmax")
	add(layerNormalization, "", "LayerNormalization RMSNormalization SimplifiedLayerNormalization")
	add(quantize, "", "DequantizeLinear QuantizeLinear")
	add(quantize, microsoft, "DequantizeLinear QuantizeLinear")
	add(perItem, "", "GroupNormalization InstanceNormalization LRN")
	add(perItem, ml, "Binarizer Imputer Normalizer Scaler")
	add(convolution(1), "", "Conv ConvInteger")
	add(convolution(3), "", "QLinearConv")
	add(pool, "", "AveragePool LpPool MaxPool")
	add(globalPool, "", "GlobalAveragePool GlobalLpPool GlobalMaxPool")
	add(resized, "", "ConvTranspose DepthToSpace SpaceToDepth")
	add(resized, microsoft, "FusedConv QLinearAveragePool")
	add(matMul(1), "", "MatMul MatMulInteger")
	add(matMul(3), "", "QLinearMatMul")
	add(recurrent, "", "GRU LSTM RNN")
	add(classifier, ml, "LinearClassifier SVMClassifier TreeEnsembleClassifier")
	add(regressor, ml, "FeatureVectorizer LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor")
	add(skipNormalization, microsoft, "SkipLayerNormalization SkipSimplifiedLayerNormalization")
	add(resize, "", "Resize Upsample")
	add(gather, microsoft, "GatherBlockQuantized")
	for op, r := range map[string]rule{
		"Attention": attention, "BatchNormalization": batchNormalization, "CastLike": castLike, "Concat": concat,
		"Constant": constant, "ConstantOfShape": constantOfShape, "CumSum": cumSum, "Dropout": dropout,
		"DynamicQuantizeLinear": dynamicQuantize, "Einsum": einsum, "Expand": expand, "Flatten": flatten, "Gather": gather,
		"GatherElements": gatherElements, "GatherND": gatherND, "Gemm": gemm(1, 2), "LpNormalization": lpNormalization,
		"MeanVarianceNormalization": meanVariance, "OneHot": oneHot, "Pad": pad, "Range": rangeOf, "Reshape": reshape,
		"Shape": shapeOf, "Size": sizeOf, "Slice": slice, "Split": split, "Squeeze": squeeze, "TfIdfVectorizer": regressor,
		"Tile": tile, "TopK": topK, "Transpose": transpose, "Trilu": trilu, "Unsqueeze": unsqueeze,

		ml + "ArrayFeatureExtractor": extractFeatures, ml + "OneHotEncoder": oneHotEncoder,

		microsoft + "Attention": fusedAttention(3, 0), microsoft + "MultiHeadAttention": fusedAttention(4, 0, 1, 2),
		microsoft + "EmbedLayerNormalization": embedNormalization, microsoft + "FusedMatMul": matMul(1),
		microsoft + "MatMulNBits": packedMatMul, microsoft + "QGemm": gemm(3, 6),
		microsoft + "QLinearGlobalAveragePool": globalPool,
	} {
		all[op] = r
	}
	return all
}()
