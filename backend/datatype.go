package backend

// DataType is the type of a tensor's elements. It converts to and from inference.DataType.
type DataType int32

// The datatypes of the v2 protocol.
const (
	Bool DataType = iota + 1
	Uint8
	Uint16
	Uint32
	Uint64
	Int8
	Int16
	Int32
	Int64
	FP16
	FP32
	FP64
	Bytes
	BF16
)

var dataTypes = [...]struct {
	name string
	size int
}{
	{"INVALID", 0}, {"BOOL", 1}, {"UINT8", 1}, {"UINT16", 2}, {"UINT32", 4}, {"UINT64", 8},
	{"INT8", 1}, {"INT16", 2}, {"INT32", 4}, {"INT64", 8},
	{"FP16", 2}, {"FP32", 4}, {"FP64", 8}, {"BYTES", 0}, {"BF16", 2},
}

// ParseDataType returns the datatype that the protocol calls name, such as "FP32".
func ParseDataType(name string) (DataType, bool) {
	for t := Bool; t <= BF16; t++ {
		if dataTypes[t].name == name {
			return t, true
		}
	}
	return 0, false
}

// String returns the protocol's name for the datatype.
func (t DataType) String() string { return dataTypes[t.index()].name }

// Size returns the bytes in one element, or zero for BYTES.
func (t DataType) Size() int { return dataTypes[t.index()].size }

func (t DataType) index() DataType {
	if t < Bool || t > BF16 {
		return 0
	}
	return t
}

func typeOf(element any) DataType {
	switch element.(type) {
	case bool:
		return Bool
	case uint8:
		return Uint8
	case uint16:
		return Uint16
	case uint32:
		return Uint32
	case uint64:
		return Uint64
	case int8:
		return Int8
	case int16:
		return Int16
	case int32:
		return Int32
	case int64:
		return Int64
	case float32:
		return FP32
	default:
		return FP64
	}
}
