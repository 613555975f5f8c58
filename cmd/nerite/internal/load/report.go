package load

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Figure writes a number with about three digits that matter.
func Figure(value float64) string {
	switch {
	case value >= 100:
		return strconv.FormatFloat(value, 'f', 0, 64)
	case value >= 10:
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return strconv.FormatFloat(value, 'f', 2, 64)
}

// PrintTable writes a line for each point.
func PrintTable(out io.Writer, points []Point) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer table.Flush()
	fmt.Fprintln(table, "clients\trequests/s\tp50 ms\tp90 ms\tp99 ms\tqueue ms\tcompute ms\tbatch\terrors\t")
	for _, p := range points {
		server := "-\t-\t-"
		if p.Server != nil {
			server = Figure(p.Server.Queue) + "\t" + Figure(p.Server.Compute) + "\t" + Figure(p.Server.Batch)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\t%d\t\n", p.Clients, Figure(p.Rate), Figure(p.P50), Figure(p.P90), Figure(p.P99), server, p.Errors)
	}
}

// PrintPlot draws throughput against median latency, and marks each point with its clients. Latency
// is on a logarithmic scale, since a sweep doubles it again and again once the model is full.
func PrintPlot(out io.Writer, points []Point) {
	const width, height, margin = 60, 12, 9
	points = slices.DeleteFunc(slices.Clone(points), func(p Point) bool { return p.Answers == 0 })
	if len(points) < 2 {
		return
	}
	top, least, most := 0.0, math.Inf(1), 0.0
	for _, p := range points {
		top, least, most = max(top, p.Rate), min(least, p.P50), max(most, p.P50)
	}
	rows := make([][]byte, height+1)
	for i := range rows {
		rows[i] = []byte(strings.Repeat(" ", width+margin))
	}
	for _, p := range points {
		row := rows[height-int(math.Round(p.Rate/top*height))]
		column := int(math.Round(math.Log(p.P50/least) / max(math.Log(most/least), 1e-9) * width))
		mark := "*" + strconv.Itoa(p.Clients)
		if strings.TrimSpace(string(row[column:column+len(mark)])) != "" {
			mark = "*" // There is no room for the number.
		}
		copy(row[column:], mark)
	}
	fmt.Fprintln(out, "\nrequests/s, by clients")
	for i, row := range rows {
		label := map[int]string{0: Figure(top), height / 2: Figure(top / 2), height: "0"}[i]
		fmt.Fprintln(out, strings.TrimRight(fmt.Sprintf("%*s |%s", margin, label, row), " "))
	}
	fmt.Fprintf(out, "%*s +%s\n", margin, "", strings.Repeat("-", width+1))
	fmt.Fprintf(out, "%*s  %-*s%-*s%s ms at p50\n", margin, "", width/2, Figure(least), width/2-2, Figure(math.Sqrt(least*most)), Figure(most))
}
